/*
 * The program's own virtual memory. A chunk is charged to the device that its properties name,
 * from its creation until its last handle and its last mapping have both gone.
 */
#pragma once

#include "device/device.h"

CUresult virtual_create(CUmemGenericAllocationHandle *handle, size_t size,
                        const CUmemAllocationProp *properties, unsigned long long flags);
CUresult virtual_release(CUmemGenericAllocationHandle handle);
CUresult virtual_retain(CUmemGenericAllocationHandle *handle, void *address);
CUresult virtual_map(CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult virtual_unmap(CUdeviceptr address, size_t size);
