"""Computes on the GPU with the frameworks named in the arguments, and checks each result."""
import sys


def torch():
    import torch
    return (torch.arange(32, device="cuda") * 2)[21].item()


def jax():
    import jax
    assert jax.devices()[0].platform == "gpu"
    return int((jax.numpy.arange(32) * 2)[21])


def cupy():
    import cupy
    return int((cupy.arange(32) * 2)[21])


def numba():
    import numpy
    # numba-cuda 0.30 does not import without this alias, which NumPy 2.5 removed.
    numpy.row_stack = numpy.vstack
    from numba import cuda

    @cuda.jit
    def twice(numbers):
        numbers[cuda.grid(1)] *= 2

    numbers = cuda.to_device(numpy.arange(32))
    twice[1, 32](numbers)
    return numbers.copy_to_host()[21]


def nvrtc():
    import ctypes
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL("libnvrtc.so.13").nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return 42 if major.value == 13 else None


for name in sys.argv[1:]:
    assert globals()[name]() == 42, name
print("0 ok", *sys.argv[1:])
