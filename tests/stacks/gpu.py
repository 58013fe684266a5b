"""The least that a Python program needs to allocate, and to pose as PyTorch. For Python 3.9 on."""

import ctypes
from ctypes import byref, c_int64, c_size_t, c_uint16, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
context = c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0

# ctypes releases the GIL around each of these.
report_tensor = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report_tensor.argtypes = [c_void_p, c_int64, c_size_t, c_size_t, c_uint16]
report_failure = ctypes.CDLL(None)._ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE
report_failure.argtypes = [c_int64, c_size_t, c_size_t, c_uint16]

CPU, CUDA = 0, 1


def allocate(size):
    """Returns the driver's result."""
    return cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(size))


def tensor(size):
    report_tensor(size, size, 0, 0, CUDA)


def temporary():
    report_tensor(1 << 40, 512, 0, 0, CUDA)
    report_tensor(1 << 40, -512, 0, 0, CUDA)
