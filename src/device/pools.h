/*
 * The driver's stream-ordered pools. A pool keeps what is freed, so it is charged for what it
 * reserves, which we ask after each allocation and before relying on the figure.
 */
#pragma once

#include "device/device.h"

/* `pool` is NULL for the device's current one. `stream` is never the null stream. */
CUresult pools_alloc(CUdeviceptr *address, size_t size, const CUmemoryPool *pool, CUstream stream);

void pools_freed(struct device *device, uint32_t pool, uint64_t size);

/* Each follows the call, and returns its result. */
CUresult pools_created(const CUmemoryPool *pool, const CUmemPoolProps *properties, CUresult result);
CUresult pools_trimmed(CUmemoryPool pool, CUresult result);

CUresult pools_destroy(CUmemoryPool pool);

/* Pools shrink unseen, when the program synchronises. */
void pools_refresh(struct device *device);

/* With `wait`, first waits for the frees that are still queued. */
void pools_trim(struct device *device, bool wait);
