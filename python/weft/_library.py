"""libweft, loaded through ctypes: the part of weft.h that the package uses, and its errors."""

import ctypes
import enum
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

MAX_RANK = 12


class Code(enum.IntEnum):
    """The kinds of error, as weft_code has them."""

    INVALID = 1
    UNSUPPORTED = 2
    IO = 3
    MEMORY = 4
    NUMERIC = 5
    SYSTEM = 6
    CANCELLED = 7


class Error(RuntimeError):
    """What weft raises. `code` equals a member of Code, unless a later library adds to those."""

    def __init__(self, text: str, code: int = Code.INVALID) -> None:
        super().__init__(text)
        self.code = Code(code) if code <= max(Code) else code


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int), ("dims", c_int64 * MAX_RANK))


class Tensor(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("shape", Shape), ("data", c_void_p))


class Sparse(ctypes.Structure):
    _fields_ = (
        ("format", c_int),
        ("values", Tensor),
        ("rows", Tensor),
        ("columns", Tensor),
        ("reserved", c_uint64 * 4),
    )


class Binding(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", Tensor))


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("shape", Shape),
        ("symbols", c_char_p * MAX_RANK),
        ("has_default", c_bool),
        ("is_sequence", c_bool),
        ("is_optional", c_bool),
        ("is_sparse", c_bool),
        ("reserved", c_uint64 * 8),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("inputs", POINTER(Binding)),
        ("input_count", c_size_t),
        ("outputs", POINTER(Binding)),
        ("output_count", c_size_t),
        ("unused", c_void_p * 4),
        ("reserved", c_uint64 * 8),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("name", c_char_p),
        ("units", c_int),
        ("memory", c_size_t),
        ("types", c_uint64),
        ("is_cpu", c_bool),
        ("is_default", c_bool),
        ("reserved", c_uint64 * 8),
    )


StopCheck = ctypes.CFUNCTYPE(c_bool, c_void_p)


class _Failure(c_void_p):
    """The result of a function that can fail. Such a function raises Error instead."""


_BINDINGS = (POINTER(Binding), c_size_t)
_RESULT = POINTER(c_void_p)
# Each function's result, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "error_code": (c_int, c_void_p),
    "error_text": (c_char_p, c_void_p),
    "error_free": (None, c_void_p),
    "dtype_kind": (c_int, c_int),
    "tensor_convert": (_Failure, POINTER(Tensor), c_int, POINTER(Tensor)),
    "tensor_free": (None, POINTER(Tensor)),
    "model_load_with": (_Failure, c_char_p, POINTER(c_char_p), _RESULT),
    "model_load_bytes": (_Failure, c_char_p, c_size_t, _RESULT),
    "model_save": (_Failure, c_void_p, c_char_p),
    "model_free": (None, c_void_p),
    "model_input_count": (c_size_t, c_void_p),
    "model_output_count": (c_size_t, c_void_p),
    "model_input": (POINTER(Port), c_void_p, c_size_t),
    "model_output": (POINTER(Port), c_void_p, c_size_t),
    "grad": (_Failure, c_void_p, c_char_p, POINTER(c_char_p), c_char_p),
    "options_create": (_Failure, _RESULT),
    "options_set": (_Failure, c_void_p, c_char_p, c_char_p),
    "options_free": (None, c_void_p),
    "session_create": (_Failure, c_void_p, c_void_p, _RESULT),
    "session_free": (None, c_void_p),
    "session_prepare": (_Failure, c_void_p, *_BINDINGS),
    "session_run_until": (_Failure, c_void_p, *_BINDINGS, *_BINDINGS, StopCheck, c_void_p),
    "session_start": (_Failure, c_void_p, POINTER(Request), _RESULT),
    "session_cancel": (None, c_void_p),
    "session_counter": (c_int64, c_void_p, c_char_p),
    "run_wait": (c_bool, c_void_p, c_double),
    "run_cancel": (None, c_void_p),
    "run_finish": (_Failure, c_void_p),
    "workers_check": (_Failure, c_void_p),
    "plugin_load": (_Failure, c_char_p),
    "device_at": (c_bool, c_size_t, POINTER(DeviceInfo)),
}


def encode(text: str) -> bytes:
    """Encodes a text for C. A NUL is refused, since C would silently end the text there."""
    if "\0" in text:
        raise Error(f"expected a text with no NUL character, got {text!r}")
    return text.encode(errors="surrogateescape")


def encode_path(path: str | os.PathLike[str]) -> bytes:
    return encode(os.fspath(path))


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="surrogateescape")


def _raise_if_failed(failure: Any, _function: object, _arguments: object) -> Any:
    if failure:
        text = library.weft_error_text(failure).decode(errors="replace")
        code = library.weft_error_code(failure)
        library.weft_error_free(failure)
        raise Error(text, code)


def _load() -> ctypes.CDLL:
    bundled = Path(__file__).with_name("libweft.so")
    path = os.environ.get("WEFT_LIBRARY") or (str(bundled) if bundled.exists() else "libweft.so.0")
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"cannot load libweft, which WEFT_LIBRARY may name: {error}") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"weft_{name}")
        function.restype, function.argtypes = result, arguments
        if result is _Failure:
            function.errcheck = _raise_if_failed
    return loaded


library = _load()
