/*
 * A plain copy between two devices works on the driver's memory with no peer access, but not on
 * virtual memory. So one that touches our chunks from another device becomes a peer copy,
 * unless there is such access: a graph can capture a plain copy, but reportedly not a peer copy.
 */
#pragma once

#include "device/device.h"

/* Each returns true if it has rewritten the copy as `peer`. */
bool copies_cross(CUdeviceptr to, CUdeviceptr from, CUcontext contexts[2]);
bool copies_cross_2d(const CUDA_MEMCPY2D *copy, CUDA_MEMCPY3D_PEER *peer);
bool copies_cross_3d(const CUDA_MEMCPY3D *copy, CUDA_MEMCPY3D_PEER *peer);

/* `kind` is empty or Async, and the arguments after `call` are the stream's, if any. */
#define COPY(to, from, bytes, kind, per_thread, call, ...)                                   \
    ({                                                                                       \
        CUcontext ends[2];                                                                   \
        copies_cross(to, from, ends) ? driver.cuMemcpyPeer##kind[per_thread](                \
                                           to, ends[0], from, ends[1], bytes, ##__VA_ARGS__) \
                                     : (call);                                               \
    })

#define COPY_BOX(cross, copy, kind, per_thread, call, ...)                                 \
    ({                                                                                     \
        CUDA_MEMCPY3D_PEER peer;                                                           \
        cross(copy, &peer) ? driver.cuMemcpy3DPeer##kind[per_thread](&peer, ##__VA_ARGS__) \
                           : (call);                                                       \
    })
