#include "device/backing.h"

#include "device/mode.h"
#include "heap/packed.h"

#include <errno.h>

/* Kept free on the card for what we do not hook, such as a new stream. */
#define HEADROOM (64 * MIB)

enum { MAX_RESERVATIONS = 1024, BLOCK_ALIGNMENT = 512 };

static struct reservation {
    uint64_t base, bytes;
    struct context *owner; /* NULL in a free place; set last and cleared first */
} reservations[MAX_RESERVATIONS];

static uint32_t reservation_count;

struct context *backing_owner(uint64_t address)
{
    for (uint32_t i = 0, count = LOAD(reservation_count); i < count; i++) {
        struct context *owner = LOAD(reservations[i].owner);
        if (owner && address - LOAD(reservations[i].base) < LOAD(reservations[i].bytes))
            return owner;
    }
    return NULL;
}

static bool register_reservation(struct context *owner, uint64_t base, uint64_t bytes)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    uint32_t i = 0;
    while (i < MAX_RESERVATIONS && LOAD(reservations[i].owner))
        i++;
    if (i < MAX_RESERVATIONS) {
        STORE(reservations[i].base, base);
        STORE(reservations[i].bytes, bytes);
        STORE(reservations[i].owner, owner);
        STORE(reservation_count, (uint32_t)max_u64(reservation_count, i + 1));
    }
    pthread_mutex_unlock(&lock);
    return i < MAX_RESERVATIONS;
}

/* The heap calls us with the device locked. That lock is dropped while the driver works. */
#define UNLOCKED(context, call)             \
    ({                                      \
        device_count_cache_locked(context); \
        device_unlock((context)->device);   \
        int unlocked;                       \
        {                                   \
            RELAXED;                        \
            unlocked = (call);              \
        }                                   \
        device_lock((context)->device);     \
        unlocked;                           \
    })

static int reserve_addresses(struct context *context, uint64_t bytes, uint64_t *address)
{
    CUdeviceptr base;
    if (driver.cuMemAddressReserve(&base, bytes, context->device->page, 0, 0))
        return -ENOSPC;
    *address = base;
    if (register_reservation(context, base, bytes))
        return 0;
    driver.cuMemAddressFree(base, bytes);
    return -ENOSPC;
}

static int reserve(void *owner, uint64_t bytes, uint64_t *address)
{
    struct context *context = owner;
    return UNLOCKED(context, reserve_addresses(context, bytes, address));
}

static void unreserve(void *owner, uint64_t address, uint64_t bytes)
{
    struct context *context = owner;
    for (uint32_t i = 0, count = LOAD(reservation_count); i < count; i++)
        if (LOAD(reservations[i].owner) == context && reservations[i].base == address)
            STORE(reservations[i].owner, NULL);
    UNLOCKED(context, driver.cuMemAddressFree(address, bytes));
}

CUresult backing_set_access(uint64_t address, uint64_t bytes, uint64_t devices,
                            CUmemAccess_flags access)
{
    CUmemAccessDesc list[MAX_DEVICES];
    size_t count = 0;
    for (; devices; devices &= devices - 1)
        list[count++] =
            (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, __builtin_ctzll(devices)}, access};
    return count ? driver.cuMemSetAccess(address, bytes, list, count) : CUDA_SUCCESS;
}

static CUresult make_chunk(struct context *context, uint64_t address, uint64_t bytes,
                           CUmemGenericAllocationHandle *handle)
{
    struct device *device = context->device;
    CUresult result = driver.cuMemCreate(handle, bytes, &device->chunk_kind, 0);
    if (result)
        return result;
    result = driver.cuMemMap(address, bytes, 0, *handle, 0);
    if (!result) {
        result =
            backing_set_access(address, bytes, context->granted | UINT64_C(1) << device->number,
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        if (result)
            driver.cuMemUnmap(address, bytes);
    }
    if (result)
        driver.cuMemRelease(*handle);
    return result;
}

/* Attributes can promise what the driver then refuses, so the first chunk is also the probe. */
static CUresult probe_chunk(struct context *context, uint64_t address, uint64_t bytes,
                            CUmemGenericAllocationHandle *handle)
{
    struct device *device = context->device;
    for (;;) {
        CUresult result = make_chunk(context, address, bytes, handle);
        device->chunks_proven = !result;
        if (!result || result == CUDA_ERROR_OUT_OF_MEMORY || driver_is_fatal(result))
            return result;
        if (device->chunk_kind.allocFlags.usage) {
            device->chunk_kind.allocFlags.usage = 0;
        } else if (device->chunk_kind.allocFlags.gpuDirectRDMACapable) {
            device->chunk_kind.allocFlags.gpuDirectRDMACapable = 0;
        } else {
            mode_step_down(device->number, "the driver could not map a chunk of virtual memory");
            return result;
        }
    }
}

static int map_charged(struct context *context, uint64_t address, uint64_t bytes, uint64_t *out)
{
    struct device *device = context->device;
    CUmemGenericAllocationHandle handle;
    if (!cap_charge(&device->cap, bytes))
        return -ENOMEM;
    CUresult result =
        (device->chunks_proven ? make_chunk : probe_chunk)(context, address, bytes, &handle);
    if (result) {
        cap_credit(&device->cap, bytes);
        return result == CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO;
    }
    *out = handle;
    device_show(device, bytes);
    if (!context->handle) /* a pool keeps what its threshold says, however full the card */
        return 0;
    uint64_t free = device_card_free(device);
    STORE(device->ceiling,
          free == UINT64_MAX ? free : excess(cap_held(&device->cap) + free, HEADROOM));
    return 0;
}

static int map(void *owner, uint64_t address, uint64_t bytes, uint64_t *handle)
{
    struct context *context = owner;
    return UNLOCKED(context, map_charged(context, address, bytes, handle));
}

static int unmap_charged(struct device *device, uint64_t address, uint64_t bytes, uint64_t handle)
{
    if (driver.cuMemUnmap(address, bytes))
        return -EIO;
    if (!driver.cuMemRelease(handle))
        device_credit(device, bytes);
    return 0;
}

static int unmap(void *owner, uint64_t address, uint64_t bytes, uint64_t handle)
{
    struct context *context = owner;
    return UNLOCKED(context, unmap_charged(context->device, address, bytes, handle));
}

static const struct heap_ops operations = {reserve, unreserve, map, unmap};

/* Returns NULL, or why the device cannot have a heap. */
static const char *choose_chunk_kind(struct device *device)
{
    int number = device->number;
    size_t granularity;
    if (!driver_attribute(number, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return "the driver has no virtual memory management here";
    /* A block may be exported long after it was allocated, so every chunk must allow it. */
    if (!driver_attribute(number, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return "the driver cannot share virtual memory between processes here";
    if (driver_attribute(number, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT) > BLOCK_ALIGNMENT)
        return "the device needs a wider alignment than the heap gives";
    CUmemAllocationProp *kind = &device->chunk_kind;
    *kind = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, number}};
    if (driver_attribute(number, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED))
        kind->allocFlags.gpuDirectRDMACapable = 1;
    if (driver_attribute(number, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK))
        kind->allocFlags.usage = CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    if (driver.cuMemGetAllocationGranularity(&granularity, kind,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM) ||
        granularity & (granularity - 1))
        return "the driver gave no usable size for chunks of virtual memory";
    device->page = max_u64(granularity, NATIVE_PAGE);
    return NULL;
}

bool backing_create(struct context *context)
{
    struct device *device = context->device;
    if (context->heap || device->forwards)
        return !device->forwards;
    const char *problem = device->page ? NULL : choose_chunk_kind(device);
    if (problem) {
        mode_step_down(device->number, problem);
        return false;
    }
    device_lock(device);
    STORE(context->heap, context->handle ? heap_create(&operations, context, device->page)
                                         : packed_create(&operations, context, device->page,
                                                         device->cap.card->total));
    device_unlock(device);
    return context->heap;
}

void backing_destroy(struct context *context)
{
    device_lock(context->device);
    struct heap *heap = context->heap;
    context->heap = NULL;
    heap_destroy(heap);
    device_count_cache_locked(context);
    device_remark_locked(context->device);
    device_unlock(context->device);
}

struct grant {
    uint64_t devices;
    CUmemAccess_flags access;
};

static int grant_chunk(void *data, struct heap_chunk chunk)
{
    const struct grant *grant = data;
    return backing_set_access(chunk.address, chunk.bytes, grant->devices, grant->access);
}

CUresult backing_grant(struct context *context, uint64_t devices)
{
    struct grant added = {devices & ~context->granted, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    struct grant removed = {context->granted & ~devices, CU_MEM_ACCESS_FLAGS_PROT_NONE};
    RELAXED;
    CUresult result = CUDA_SUCCESS;
    if (context->heap && added.devices)
        result = heap_each_chunk(context->heap, grant_chunk, &added);
    if (context->heap && removed.devices && !result)
        heap_each_chunk(context->heap, grant_chunk, &removed);
    if (!result)
        context->granted = devices;
    return result;
}
