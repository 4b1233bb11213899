"""weft runs and differentiates ONNX models as task graphs. This is a thin layer over its C API."""

import ctypes
import os

from weft._library import Code, Error, decode, encode_path, library
from weft.model import Model, NodeArg
from weft.session import InferenceSession, Run, get_available_providers

__all__ = [
    "Code",
    "Error",
    "InferenceSession",
    "Model",
    "NodeArg",
    "Run",
    "get_available_providers",
    "load_plugin",
]
__version__ = decode(library.weft_version())


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Registers the ops of a shared library, for the whole process."""
    # A plug-in looks for weft's functions among the global names. Until one needs them they stay
    # out of those, with the libraries underneath, of which other packages have their own.
    ctypes.CDLL(library._name, mode=os.RTLD_GLOBAL)
    library.weft_plugin_load(encode_path(path))
