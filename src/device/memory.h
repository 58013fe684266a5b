/* Plain allocation and every kind of free: served by our heap, or passed to the driver. */
#pragma once

#include "device/device.h"

CUresult memory_alloc(CUdeviceptr *address, size_t size);
CUresult memory_free(CUdeviceptr address);

/* `stream` is never the null stream. */
CUresult memory_free_async(CUdeviceptr address, CUstream stream);
