"""Models, and their gradients."""

import ctypes
import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias

from weft._library import Error, Port, decode, encode, encode_path, library
from weft._values import TYPES


class ModelProto(Protocol):
    """What is needed of onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | ModelProto


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it. The first three are ONNX Runtime's."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]  # a free dimension is its name or None; [] if none is declared
    element_type: int  # ONNX's number, or 0
    is_sequence: bool
    has_default: bool


def _describe(port: Port) -> NodeArg:
    text = f"tensor({TYPES[port.dtype][1] if port.dtype in TYPES else 'undefined'})"
    text = f"seq({text})" if port.is_sequence else text
    text = f"optional({text})" if port.is_optional else text
    lengths = port.shape.dims[: max(port.shape.rank, 0)]
    shape = [n if n >= 0 else decode(port.symbols[i]) or None for i, n in enumerate(lengths)]
    return NodeArg(decode(port.name), text, shape, port.dtype, port.is_sequence, port.has_default)


class Model:
    """An ONNX model, from a path, from a file's bytes or from an onnx.ModelProto.

    External data may be symbolic links into `data_folders`.
    """

    def __init__(
        self, source: ModelSource, data_folders: Iterable[str | os.PathLike[str]] = ()
    ) -> None:
        if isinstance(data_folders, str):
            raise TypeError("data_folders is a list of folders, not one")
        self._handle = ctypes.c_void_p()
        self._sessions: weakref.WeakSet[object] = weakref.WeakSet()
        if isinstance(source, str | os.PathLike):
            folders = [encode_path(folder) for folder in data_folders]
            listed = (ctypes.c_char_p * (len(folders) + 1))(*folders)
            library.weft_model_load_with(encode_path(source), listed, self._handle)
        else:
            contents = source if isinstance(source, bytes) else source.SerializeToString()
            library.weft_model_load_bytes(contents, len(contents), self._handle)
        # A daemon thread may still be running it at exit.
        weakref.finalize(self, library.weft_model_free, self._handle).atexit = False

    @property
    def inputs(self) -> list[NodeArg]:
        """All the inputs, including those that have a default."""
        count = library.weft_model_input_count(self._handle)
        return [_describe(library.weft_model_input(self._handle, i)[0]) for i in range(count)]

    @property
    def outputs(self) -> list[NodeArg]:
        count = library.weft_model_output_count(self._handle)
        return [_describe(library.weft_model_output(self._handle, i)[0]) for i in range(count)]

    def grad(self, of: str, wrt: str | Iterable[str], cotangent: str | None = None) -> Self:
        """Changes the outputs to `of`, then NAME_grad for each input or initializer in `wrt`.

        The gradient is that of the sum of `of`; or of `of` times `cotangent`, which is a value of
        the model or else a new input. Returns the model itself.
        """
        if self._sessions:
            raise Error("a model cannot change while it has a session: load it again")
        names = [encode(name) for name in ([wrt] if isinstance(wrt, str) else wrt)]
        listed = (ctypes.c_char_p * (len(names) + 1))(*names)
        weights = None if cotangent is None else encode(cotangent)
        library.weft_grad(self._handle, encode(of), listed, weights)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an ONNX file, whole or not at all."""
        library.weft_model_save(self._handle, encode_path(path))

    def __reduce__(self) -> str:
        raise TypeError("a model cannot be copied or pickled: save it, and load it again")
