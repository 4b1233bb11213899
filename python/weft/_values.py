"""NumPy's arrays as weft's tensors, and back. They share memory wherever the layouts agree."""

import ctypes
import functools
import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft._library import MAX_RANK, Binding, Code, Error, Sparse, Tensor, decode, encode, library


class SparseMatrix(Protocol):
    """An array or a matrix of scipy.sparse, which the package does not depend on."""

    def tocsr(self) -> Any: ...


Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = Mapping[str, ArrayLike | Sequence[ArrayLike] | SparseMatrix | None]

INT64, STRING, BOOL, FLOAT16, SEQUENCE, NONE, SPARSE = 7, 8, 9, 10, 64, 65, 67
# By weft_sparse_format: SciPy's name, and the attributes that have the rows and the columns.
SPARSE_FORMATS = {"csr": ("indptr", "indices"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
# By weft_dtype: NumPy's name, and ONNX's.
TYPES = {
    1: ("float32", "float"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    INT64: ("int64", "int64"),
    STRING: ("object", "string"),
    BOOL: ("bool", "bool"),
    FLOAT16: ("float16", "float16"),
    11: ("float64", "double"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8_e4m3fn", "float8e4m3fn"),
    18: ("float8_e4m3fnuz", "float8e4m3fnuz"),
    19: ("float8_e5m2", "float8e5m2"),
    20: ("float8_e5m2fnuz", "float8e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4_e2m1fn", "float4e2m1"),
    24: ("float8_e8m0fnu", "float8e8m0"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6_e2m3fn", "float6e2m3"),
    28: ("float6_e3m2fn", "float6e3m2"),
}
FIRST_OF_ML_DTYPES = 16
# weft extends the sign of these types to a whole byte, and ml_dtypes does not.
SIGN_EXTENDED = (22, 26)


@functools.cache
def numpy_type(dtype: int) -> np.dtype[Any]:
    name = TYPES[dtype][0]
    if dtype < FIRST_OF_ML_DTYPES:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"the type {name} needs the package ml_dtypes", Code.UNSUPPORTED) from None
    narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return narrow


@functools.cache
def weft_type(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "SUT":
        return STRING
    for number, (name, _) in TYPES.items():
        if name == dtype.name:
            return number
    raise Error(f"arrays of type {dtype} are not supported", Code.UNSUPPORTED)


@functools.cache
def _converts(given: int, declared: int) -> bool:
    """Converts as the command does: among the integers, or among the floating types."""
    kind = library.weft_dtype_kind
    return given != declared and declared in TYPES and kind(given) == kind(declared)


def _as_array(value: Any, declared: int) -> Array:
    """Python's own integers also stand for floats and bools, and an empty list for anything."""
    array = np.asarray(value)
    if type(value) not in (int, list, tuple) or declared not in TYPES or declared == STRING:
        return array
    if not array.size:
        return array.astype(numpy_type(declared))
    if array.dtype.kind not in "iu" or _converts(INT64, declared) or declared == INT64:
        return array
    return array.astype(bool if declared == BOOL else np.float64)


def _text_of(item: object) -> bytes:
    if isinstance(item, bytes):
        return encode(decode(item))
    if not isinstance(item, str):
        raise Error(f"expected an array of objects to hold strings, got {type(item).__name__}")
    return encode(item)


class Bindings:
    """A list of weft_binding, which keeps alive all that it points to."""

    def __init__(self, names: Sequence[str]) -> None:
        self.items = (Binding * len(names))()
        self.arrays: list[Array] = []
        self._others: list[object] = []
        for binding, name in zip(self.items, names, strict=True):
            binding.name = encode(name)

    def point_at(self, tensor: Tensor, array: Array) -> None:
        if array.ndim > MAX_RANK:
            raise Error(f"the rank is limited to {MAX_RANK}, got {array.ndim}", Code.UNSUPPORTED)
        tensor.dtype = dtype = weft_type(array.dtype)
        tensor.shape.rank = array.ndim
        tensor.shape.dims[: array.ndim] = array.shape
        if dtype == STRING:
            self._own(tensor, (ctypes.c_char_p * array.size)(*map(_text_of, array.flat)))
            return
        if dtype in SIGN_EXTENDED:
            array = array.astype(np.int8)
        if not is_usable(array):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        self.arrays.append(array)
        tensor.data = array.ctypes.data

    def feed(self, tensor: Tensor, value: Any, declared: int, is_sequence: bool) -> None:
        if value is None:
            tensor.dtype = NONE
        elif hasattr(value, "tocsr"):
            self._feed_sparse(tensor, value, declared)
        elif is_sequence and isinstance(value, list | tuple):
            items = (Tensor * len(value))()
            for item, element in zip(items, value, strict=True):
                self._feed_tensor(item, element, declared)
            tensor.dtype, tensor.shape.rank, tensor.shape.dims[0] = SEQUENCE, 1, len(value)
            self._own(tensor, items)
        else:
            self._feed_tensor(tensor, value, declared)

    def _feed_tensor(self, tensor: Tensor, value: Any, declared: int) -> None:
        self.point_at(tensor, _as_array(value, declared))
        if _converts(tensor.dtype, declared):
            library.weft_tensor_convert(Tensor.from_buffer_copy(tensor), declared, tensor)
            self._others.append(Allocation(tensor))

    def _feed_sparse(self, tensor: Tensor, matrix: Any, declared: int) -> None:
        if matrix.ndim != 2:
            problem = f"expected a sparse matrix to have 2 axes, got shape {list(matrix.shape)}"
            raise Error(problem, Code.UNSUPPORTED)
        matrix = matrix if matrix.format in SPARSE_FORMATS else matrix.tocsr()
        parts = (Sparse * 1)(Sparse(list(SPARSE_FORMATS).index(matrix.format)))
        rows, columns = (getattr(matrix, name) for name in SPARSE_FORMATS[matrix.format])
        self._feed_tensor(parts[0].values, matrix.data, declared)
        self.point_at(parts[0].rows, rows)
        self.point_at(parts[0].columns, columns)
        tensor.dtype, tensor.shape.rank, tensor.shape.dims[:2] = SPARSE, 2, matrix.shape
        self._own(tensor, parts)

    def _own(self, tensor: Tensor, data: ctypes.Array[Any]) -> None:
        self._others.append(data)
        tensor.data = ctypes.addressof(data)


def is_usable(array: Array) -> bool:
    """Whether weft can use the array's memory as it is."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


class Allocation:
    """A value that weft allocated. It is freed with the last array that looks into it."""

    def __init__(self, tensor: Tensor) -> None:
        self._free = library.weft_tensor_free  # the module may be gone when this is deleted
        self._tensor = Tensor.from_buffer_copy(tensor)

    def __del__(self) -> None:
        self._free(self._tensor)

    def value(self) -> Array | list[Array] | SparseMatrix | None:
        tensor = self._tensor
        if tensor.dtype == NONE:
            return None
        if tensor.dtype == SPARSE:
            return self._sparse(tensor)
        if tensor.dtype != SEQUENCE:
            return self._array(tensor)
        return [self._array(x) for x in (Tensor * tensor.shape.dims[0]).from_address(tensor.data)]

    def _sparse(self, tensor: Tensor) -> SparseMatrix:
        try:
            kind = importlib.import_module("scipy.sparse").csr_array
        except ImportError:
            raise Error("a sparse output needs the package scipy", Code.UNSUPPORTED) from None
        parts = Sparse.from_address(tensor.data)
        values, starts, columns = map(self._array, (parts.values, parts.rows, parts.columns))
        if parts.values.dtype == FLOAT16 or parts.values.dtype >= FIRST_OF_ML_DTYPES:
            values = values.astype(np.float32)  # SciPy has no narrower type
        matrix: SparseMatrix = kind((values, columns, starts), tuple(tensor.shape.dims[:2]))
        return matrix

    def _array(self, tensor: Tensor) -> Array:
        shape = tuple(tensor.shape.dims[: tensor.shape.rank])
        if tensor.dtype == STRING:
            texts = (ctypes.c_char_p * math.prod(shape)).from_address(tensor.data)
            return np.array([decode(text) for text in texts], object).reshape(shape)
        dtype = numpy_type(tensor.dtype)
        array = np.asarray(_Window(self, tensor.data, shape, dtype.itemsize))
        if tensor.dtype in SIGN_EXTENDED:
            return array.astype(dtype)
        return array.view(dtype)


class _Window:
    """Shows NumPy a part of an allocation, as integers of the elements' size."""

    def __init__(self, owner: Allocation, address: int, shape: tuple[int, ...], size: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": f"=i{size}",
        }
