/* Blocks that the driver places: each is charged, traced and passed through. */
#pragma once

#include "device/blocks.h"

CUresult native_alloc(struct context *context, CUdeviceptr *address, size_t size,
                      struct stack stack);
CUresult native_alloc_pitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element);
CUresult native_alloc_managed(CUdeviceptr *address, size_t size, unsigned flags);

CUresult native_array(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult native_array_3d(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult native_mipmap(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                       unsigned levels);

/* After a call that pins host memory, which is traced and not charged. Returns `result`. */
CUresult native_pinned(void *const *address, size_t size, CUresult result);

/* Brackets the release of an array or of pinned memory. */
struct leaving native_may_release(uint64_t key, enum kind kind);
CUresult native_released(struct leaving leaving, CUresult result);
