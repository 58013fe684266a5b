#include "device/pointers.h"

#include "device/backing.h"
#include "device/context.h"
#include "device/ipc.h"
#include "device/ordered.h"

enum whose pointers_find(uint64_t address, struct view *view, uint8_t set, uint8_t clear)
{
    struct context *context = backing_owner(address);
    if (!context)
        return ipc_find(address, view, set, clear);
    struct device *device = context->device;
    device_lock(device);
    uint64_t base = context->heap ? heap_block_before(context->heap, address) : 0;
    struct block *block = base ? map_find(&device->blocks, base) : NULL;
    bool live = block && address - base < block->size;
    if (live) {
        block->flags = (block->flags | set) & ~clear;
        *view = (struct view){base,           block->size,  block->serial, context,
                              device->number, block->flags, false};
    }
    device_unlock(device);
    return live ? POINTER_LIVE : POINTER_FREED;
}

CUdeviceptr pointers_hide(CUdeviceptr address)
{
    struct view view;
    return pointers_find(address, &view, 0, 0) == POINTER_FOREIGN ? address : NOWHERE;
}

/* Returns the address to ask the driver about. `view->base` is 0 unless the block is ours. */
static CUdeviceptr look_up(CUdeviceptr address, struct view *view)
{
    view->base = 0;
    return pointers_find(address, view, 0, 0) == POINTER_FREED ? NOWHERE : address;
}

CUresult pointers_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct view view;
    CUresult result = driver.cuMemGetAddressRange_v2(base, size, look_up(address, &view));
    if (!result && view.base && base)
        *base = view.base;
    if (!result && view.base && size)
        *size = view.size;
    return result;
}

/* Far above any that the driver will count to. */
static uint64_t buffer_id(const struct view *view)
{
    return UINT64_C(1) << 62 | (uint64_t)view->context->device->number << 52 | view->serial;
}

/* Rewrites the driver's answer for the chunk. Small blocks share a mapping, as the driver's do. */
static void disguise(const struct view *view, CUpointer_attribute attribute, void *data)
{
    bool pooled = !view->context->handle, large = pooled || view->size > HEAP_SMALL;
    /* The width of a flag is not documented. The driver has filled it, so one byte changes it. */
    uint8_t *flag = data;
    uint64_t *word = data;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data = view->context->handle;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *flag = !!(view->flags & BLOCK_SYNC_MEMOPS);
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *flag = !view->imported && !pooled;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *flag = 0;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)data = pooled ? view->context->device->ordered->pool : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *word = buffer_id(view);
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *word = view->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *word = view->size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *word = large ? view->base : *word;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *word = large ? round_up(view->size, pooled ? 1 : NATIVE_PAGE) : *word;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *word = large ? buffer_id(view) : *word;
        break;
    default:
        break;
    }
}

CUresult pointers_get(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct view view;
    CUresult result = driver.cuPointerGetAttribute(data, attribute, look_up(address, &view));
    if (!result && view.base)
        disguise(&view, attribute, data);
    return result;
}

CUresult pointers_get_many(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address)
{
    struct view view;
    CUresult result =
        driver.cuPointerGetAttributes(count, attributes, data, look_up(address, &view));
    for (unsigned i = 0; !result && view.base && i < count; i++)
        if (data[i])
            disguise(&view, attributes[i], data[i]);
    return result;
}

/* Virtual memory has no such flag of its own, but a whole context has. */
static CUresult make_memops_synchronous(void)
{
    unsigned flags;
    if (!driver.cuCtxSetFlags)
        return CUDA_ERROR_NOT_SUPPORTED;
    return driver.cuCtxGetFlags(&flags) ?: driver.cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS);
}

CUresult pointers_set(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct view view;
    CUdeviceptr asked = look_up(address, &view);
    if (!view.base || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return driver.cuPointerSetAttribute(value, attribute, asked);
    bool on = *(const uint8_t *)value;
    CUcontext owner = view.context->handle;
    CUresult result = !on     ? CUDA_SUCCESS
                      : owner ? IN_CONTEXT(owner, make_memops_synchronous())
                              : make_memops_synchronous();
    if (!result)
        pointers_find(address, &view, on ? BLOCK_SYNC_MEMOPS : 0, on ? 0 : BLOCK_SYNC_MEMOPS);
    return result;
}
