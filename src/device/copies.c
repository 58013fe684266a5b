#include "device/copies.h"

#include "device/backing.h"
#include "device/context.h"
#include "device/ipc.h"
#include "device/peers.h"

struct end {
    CUcontext context; /* NULL unless it is device memory that belongs to a context */
    int device;
    bool ours, imported;
};

static struct end our_end(CUdeviceptr address)
{
    struct view view;
    struct context *context = backing_owner(address);
    bool imported = !context && ipc_find(address, &view, 0, 0) == POINTER_LIVE;
    if (imported)
        context = view.context;
    return context ? (struct end){context->handle, context->device->number, true, imported}
                   : (struct end){0};
}

static struct end driver_end(CUdeviceptr address)
{
    struct end end = {0};
    unsigned type = 0;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    if (driver.cuPointerGetAttributes(COUNT(asked), asked,
                                      (void *[]){&end.context, &end.device, &type}, address) ||
        type != CU_MEMORYTYPE_DEVICE)
        end.context = NULL;
    return end;
}

/* An import may lie on a third device, so peer access says nothing of it. */
static bool reaches(const struct context *current, struct end end)
{
    if (end.device == current->device->number)
        return true;
    struct context *owner = end.imported ? NULL : context_of(end.context);
    return owner && peers_include(owner, current);
}

bool copies_cross(CUdeviceptr to, CUdeviceptr from, CUcontext contexts[2])
{
    if (likely(process.device_count == 1))
        return false;
    struct end target = our_end(to), source = our_end(from);
    const struct context *current = target.ours || source.ours ? context_current() : NULL;
    if (!current)
        return false;
    target = target.ours ? target : driver_end(to);
    source = source.ours ? source : driver_end(from);
    contexts[0] = target.context;
    contexts[1] = source.context;
    return target.context && source.context &&
           !(reaches(current, target) && reaches(current, source));
}

static bool is_linear(CUmemorytype type)
{
    return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
}

static bool finish(CUDA_MEMCPY3D_PEER *peer)
{
    CUcontext contexts[2];
    if (!is_linear(peer->srcMemoryType) || !is_linear(peer->dstMemoryType) ||
        !copies_cross(peer->dstDevice, peer->srcDevice, contexts))
        return false;
    peer->srcMemoryType = peer->dstMemoryType = CU_MEMORYTYPE_DEVICE;
    peer->dstContext = contexts[0];
    peer->srcContext = contexts[1];
    return true;
}

/* The fields that every form of rectangular copy has. */
#define SIDE(side)                                                                  \
    .side##XInBytes = copy->side##XInBytes, .side##Y = copy->side##Y,               \
    .side##MemoryType = copy->side##MemoryType, .side##Device = copy->side##Device, \
    .side##Pitch = copy->side##Pitch
#define RECTANGLE SIDE(src), SIDE(dst), .WidthInBytes = copy->WidthInBytes, .Height = copy->Height

bool copies_cross_2d(const CUDA_MEMCPY2D *copy, CUDA_MEMCPY3D_PEER *peer)
{
    if (!copy)
        return false;
    *peer = (CUDA_MEMCPY3D_PEER){RECTANGLE, .Depth = 1, .srcHeight = copy->srcY + copy->Height,
                                 .dstHeight = copy->dstY + copy->Height};
    return finish(peer);
}

bool copies_cross_3d(const CUDA_MEMCPY3D *copy, CUDA_MEMCPY3D_PEER *peer)
{
    if (!copy)
        return false;
    *peer = (CUDA_MEMCPY3D_PEER){RECTANGLE,
                                 .Depth = copy->Depth,
                                 .srcZ = copy->srcZ,
                                 .dstZ = copy->dstZ,
                                 .srcLOD = copy->srcLOD,
                                 .dstLOD = copy->dstLOD,
                                 .srcHeight = copy->srcHeight,
                                 .dstHeight = copy->dstHeight};
    return finish(peer);
}
