"""CUDA's own functions, for a test's child process on the stand-in. It needs only ctypes."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p

# The stand-in is one library, whichever of its names is opened.
cuda = ctypes.CDLL("libcuda.so.1")
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3


def made(function, *arguments):
    result = c_void_p()
    status = function(byref(result), *arguments)
    assert status == 0, status
    return result


def allocate(size):
    return made(cuda.cudaMalloc, c_size_t(size))


def pinned(size):
    return made(cuda.cudaHostAlloc, c_size_t(size), 0)


def new_stream():
    return made(cuda.cudaStreamCreateWithFlags, 1)


def copy(to, source, size, direction, stream=None):
    assert cuda.cudaMemcpyAsync(to, source, c_size_t(size), direction, stream) == 0


def read(address, size):
    held = ctypes.create_string_buffer(size)
    cuda.cudaDeviceSynchronize()
    assert cuda.cudaMemcpy(held, address, c_size_t(size), TO_HOST) == 0
    return held.raw


def kernel(parameters, body):
    source = f'extern "C" __global__ void entry({parameters}) {{\n{body}\n}}'
    program = made(cuda.nvrtcCreateProgram, source.encode(), b"", 0, None, None)
    assert cuda.nvrtcCompileProgram(program, 0, None) == 0
    size = c_size_t()
    cuda.nvrtcGetCUBINSize(program, byref(size))
    image = ctypes.create_string_buffer(size.value)
    cuda.nvrtcGetCUBIN(program, image)
    cuda.cudaFree(None)
    return made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, image), c_char_p(b"entry"))


def launch(function, blocks, threads, *arguments, stream=None):
    values = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    return cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, values, None)
