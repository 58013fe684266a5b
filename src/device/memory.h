/* Allocating and freeing: served by our heaps, or passed to the driver. */
#pragma once

#include "device/device.h"

CUresult memory_alloc(CUdeviceptr *address, size_t size);
CUresult memory_free(CUdeviceptr address);

/* `stream` is never the null stream. `pool` is NULL for the device's current one. */
CUresult memory_alloc_async(CUdeviceptr *address, size_t size, const CUmemoryPool *pool,
                            CUstream stream);
CUresult memory_free_async(CUdeviceptr address, CUstream stream);
