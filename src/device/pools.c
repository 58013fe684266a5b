#include "device/pools.h"

#include "device/blocks.h"
#include "device/capture.h"
#include "device/context.h"
#include "device/fence.h"
#include "device/request.h"

/* Pools are seen to grow in steps of this; a smaller step is learnt when it happens. */
#define LIKELY_GRANULE (32 * MIB)

struct pool {
    CUmemoryPool handle; /* NULL once destroyed; its blocks may live on */
    uint64_t reserved;   /* as charged */
    uint64_t used;       /* by live blocks, as rounded */
};

static struct pool *pool_at(const struct device *device, uint32_t number)
{
    return (struct pool *)device->pools.data + number - 1;
}

#define each_pool(pool, device)                                                                    \
    for (struct pool *pool = pool_at(device, 1); pool < pool_at(device, (device)->pool_count + 1); \
         pool++)

static uint32_t find(struct device *device, CUmemoryPool handle)
{
    uint32_t found = 0;
    pthread_mutex_lock(&device->pool_lock);
    for (uint32_t number = 1; number <= device->pool_count && !found; number++)
        found = pool_at(device, number)->handle == handle ? number : 0;
    pthread_mutex_unlock(&device->pool_lock);
    return found;
}

static uint32_t enter(struct device *device, CUmemoryPool handle)
{
    uint32_t found = 0;
    pthread_mutex_lock(&device->pool_lock);
    for (uint32_t number = 1; number <= device->pool_count; number++) {
        const struct pool *pool = pool_at(device, number);
        if (pool->handle == handle || (!found && !pool->handle && !pool->used && !pool->reserved))
            found = number;
    }
    if (!found && !array_reserve(&device->pools, (device->pool_count + 1) * sizeof(struct pool)))
        found = ++device->pool_count;
    if (found)
        pool_at(device, found)->handle = handle;
    pthread_mutex_unlock(&device->pool_lock);
    return found;
}

static struct device *find_anywhere(CUmemoryPool handle, uint32_t *number)
{
    each_device (device)
        if (handle && (*number = find(device, handle)))
            return device;
    return NULL;
}

/* A default pool is never created, so it is recognised by asking. NULL for a pool of host memory.
 */
static struct device *owner_of(CUmemoryPool handle, struct device *likeliest, uint32_t *number)
{
    if ((*number = find(likeliest, handle)))
        return likeliest;
    struct device *device = find_anywhere(handle, number);
    for (int i = 0; !device && i < process.device_count; i++) {
        int candidate = (likeliest->number + i) % process.device_count;
        CUmemoryPool usual;
        if (!driver.cuDeviceGetDefaultMemPool(&usual, candidate) && usual == handle &&
            (device = device_get(candidate)))
            *number = enter(device, handle);
    }
    return *number ? device : NULL;
}

/* Asks the driver, credits what the pool has given back, and returns what it has taken. */
static uint64_t measure_locked(struct device *device, struct pool *pool)
{
    cuuint64_t reserved;
    RELAXED;
    if (!pool->handle ||
        driver.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved))
        return 0;
    uint64_t growth = excess(reserved, pool->reserved);
    device_credit(device, excess(pool->reserved, reserved));
    pool->reserved = reserved;
    if (growth)
        STORE(device->pool_granule,
              min_u64(device->pool_granule ?: LIKELY_GRANULE, growth & -growth));
    return growth;
}

/* Returns with the device locked. */
static void count_slack_locked(struct device *device)
{
    uint64_t slack = 0;
    each_pool (pool, device)
        slack += excess(pool->reserved, pool->used);
    device_lock(device);
    device->pool_slack = slack;
}

static void refresh_locked(struct device *device)
{
    each_pool (pool, device)
        device_force(device, measure_locked(device, pool));
    count_slack_locked(device);
    device_remark_locked(device);
    device_unlock(device);
}

void pools_refresh(struct device *device)
{
    pthread_mutex_lock(&device->pool_lock);
    if (device->pool_count)
        refresh_locked(device);
    pthread_mutex_unlock(&device->pool_lock);
}

static bool has_slack(struct device *device)
{
    device_lock(device);
    bool slack = device->pool_slack;
    device_unlock(device);
    return slack;
}

void pools_trim(struct device *device, bool wait)
{
    if (!has_slack(device))
        return;
    if (wait)
        fence_device(device);
    RELAXED;
    pthread_mutex_lock(&device->pool_lock);
    each_pool (pool, device)
        if (pool->handle)
            driver.cuMemPoolTrimTo(pool->handle, 0);
    refresh_locked(device);
    pthread_mutex_unlock(&device->pool_lock);
}

static uint64_t span_of(uint64_t size)
{
    return round_up(size, NATIVE_ALIGNMENT);
}

/* If so, keeps the pools locked, or another thread could take the room first. */
static bool fits_in_slack(const struct request *request)
{
    pthread_mutex_lock(&request->device->pool_lock);
    const struct pool *pool = pool_at(request->device, request->pool);
    bool fits = span_of(request->size) <= excess(pool->reserved, pool->used);
    if (!fits)
        pthread_mutex_unlock(&request->device->pool_lock);
    return fits;
}

/* Returns false if the pool grew past the limit; it is charged all the same. */
static bool keep_and_unlock(struct request *request, CUdeviceptr address)
{
    struct device *device = request->device;
    struct block block = {
        .entry.key = address, .size = request->size, .run = request->pool, .kind = KIND_STREAM};
    struct pool *pool = pool_at(device, request->pool);
    bool kept = request_settle(request, measure_locked(device, pool));
    pool->used += span_of(block.size);
    count_slack_locked(device);
    blocks_forget_stale_locked(device, address);
    kept = kept && blocks_add_locked(device, &block, request->stack);
    device_unlock(device);
    pthread_mutex_unlock(&device->pool_lock);
    return kept;
}

static CUresult ask_driver(CUdeviceptr *address, size_t size, const CUmemoryPool *pool,
                           CUstream stream)
{
    return pool ? driver.cuMemAllocFromPoolAsync(address, size, *pool, stream)
                : driver.cuMemAllocAsync(address, size, stream);
}

/* On success the pools stay locked, so that their growth is put down to the right request. */
static CUresult ask_and_lock(const struct request *request, CUdeviceptr *address,
                             const CUmemoryPool *pool, CUstream stream)
{
    if (request->charged) /* otherwise fits_in_slack has */
        pthread_mutex_lock(&request->device->pool_lock);
    CUresult result = ask_driver(address, request->size, pool, stream);
    if (result)
        pthread_mutex_unlock(&request->device->pool_lock);
    return result;
}

CUresult pools_alloc(CUdeviceptr *address, size_t size, const CUmemoryPool *pool, CUstream stream)
{
    /* On a capturing stream this only adds a node; the memory is taken when the graph runs. */
    struct context *context =
        address && size && !capture_has_stream(stream) ? context_of_stream(stream) : NULL;
    CUmemoryPool handle = pool ? *pool : NULL;
    if (context && !pool)
        driver.cuDeviceGetMemPool(&handle, context->device->number);
    struct request request = {.size = size, .kind = KIND_STREAM, .may_fit = fits_in_slack};
    request.device = context && handle ? owner_of(handle, context->device, &request.pool) : NULL;
    if (!request.device)
        return ask_driver(address, size, pool, stream);
    request.stack = stack_capture(true);
    request.cost = round_up(size, LOAD(request.device->pool_granule) ?: LIKELY_GRANULE);
    if (REQUEST(&request, ask_and_lock(&request, address, pool, stream)))
        return request.result;
    if (keep_and_unlock(&request, *address)) {
        request_finish(&request);
        cache_offer(request.device);
        return CUDA_SUCCESS;
    }
    driver.cuMemFreeAsync(*address, stream);
    pools_freed(request.device, request.pool, size);
    pools_trim(request.device, true);
    return request_refuse(&request);
}

/* A destroyed pool's memory goes once its last block has, and the queued frees are done. */
static void unlock_and_retire(struct device *device, struct pool *pool)
{
    uint64_t bytes = pool->handle || pool->used ? 0 : pool->reserved;
    pool->reserved -= bytes;
    count_slack_locked(device);
    device_remark_locked(device);
    device_unlock(device);
    pthread_mutex_unlock(&device->pool_lock);
    struct context *context = bytes ? context_current() : NULL;
    if (context && context->device == device &&
        !fence_free_later((struct freed){context_ref(context), bytes, 0, KIND_VIRTUAL, 0})) {
        cache_settle_and_unlock(context);
    } else if (bytes) {
        fence_device(device);
        device_credit(device, bytes);
    }
}

void pools_freed(struct device *device, uint32_t number, uint64_t size)
{
    pthread_mutex_lock(&device->pool_lock);
    struct pool *pool = pool_at(device, number);
    pool->used -= span_of(size);
    unlock_and_retire(device, pool);
    cache_offer(device);
}

CUresult pools_created(const CUmemoryPool *pool, const CUmemPoolProps *properties, CUresult result)
{
    bool on_device = !result && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    struct device *device = on_device ? device_get(properties->location.id) : NULL;
    if (device)
        enter(device, *pool);
    return result;
}

CUresult pools_trimmed(CUmemoryPool pool, CUresult result)
{
    uint32_t number;
    struct device *device = find_anywhere(pool, &number);
    if (device)
        pools_refresh(device);
    return result;
}

CUresult pools_destroy(CUmemoryPool handle)
{
    uint32_t number;
    struct device *device = find_anywhere(handle, &number);
    if (!device)
        return driver.cuMemPoolDestroy(handle);
    pthread_mutex_lock(&device->pool_lock);
    driver.cuMemPoolTrimTo(handle, 0);
    refresh_locked(device);
    CUresult result = driver.cuMemPoolDestroy(handle);
    if (!result)
        pool_at(device, number)->handle = NULL;
    unlock_and_retire(device, pool_at(device, number));
    return result;
}
