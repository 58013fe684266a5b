/* What lies beneath a context's heap: the driver's virtual memory calls, charged to the limit. */
#pragma once

#include "device/device.h"

/* Gives the context a heap, or returns false. The caller has `grow`, as for the next two. */
bool backing_create(struct context *context);

void backing_destroy(struct context *context);

/* Makes `devices`, a bit for each, the others that may use the heap, now and as it grows. */
CUresult backing_grant(struct context *context, uint64_t devices);

/* The context whose heap has reserved this address, or NULL. Takes no lock. */
struct context *backing_owner(uint64_t address);

/* Sets what `devices` may do with a mapped range. */
CUresult backing_set_access(uint64_t address, uint64_t bytes, uint64_t devices,
                            CUmemAccess_flags access);
