#include "device/peers.h"

#include "device/backing.h"
#include "device/context.h"
#include "device/fence.h"
#include "device/ipc.h"

/* Drops the dead and `leaver` from the owner's peers, adds `joiner`, and grants accordingly. */
static CUresult revise(struct context *owner, struct context *joiner, const struct context *leaver)
{
    struct device *device = owner->device;
    uint64_t devices = 0;
    uint32_t count = 0;
    pthread_mutex_lock(&device->grow);
    device_lock(device);
    for (uint32_t i = 0; i < owner->peer_count; i++)
        if (context_ref_lives(owner->peers[i]) && owner->peers[i].context != leaver)
            owner->peers[count++] = owner->peers[i];
    bool full = joiner && count == COUNT(owner->peers);
    if (joiner && !full)
        owner->peers[count++] = context_ref(joiner);
    STORE(owner->peer_count, count);
    for (uint32_t i = 0; i < count; i++)
        devices |= UINT64_C(1) << owner->peers[i].context->device->number;
    device_unlock(device);
    CUresult result = backing_grant(owner, devices & ~(UINT64_C(1) << device->number));
    if (joiner)
        ipc_grant(owner);
    pthread_mutex_unlock(&device->grow);
    return full ? CUDA_ERROR_TOO_MANY_PEERS : result;
}

CUresult peers_enable(CUcontext peer, unsigned flags)
{
    CUresult result = driver.cuCtxEnablePeerAccess(peer, flags);
    struct context *owner = result ? NULL : context_of(peer),
                   *user = owner ? context_current() : NULL;
    if (user && (result = revise(owner, user, NULL))) {
        revise(owner, NULL, user);
        driver.cuCtxDisablePeerAccess(peer);
    }
    return result;
}

CUresult peers_disable(CUcontext peer)
{
    CUresult result = driver.cuCtxDisablePeerAccess(peer);
    struct context *owner = result ? NULL : context_of(peer),
                   *user = owner ? context_current() : NULL;
    /* Later frees will not wait for this context, so what it has queued must be done first. */
    if (user && ((!LOAD(owner->heap) && !ipc_any()) ||
                 fence_context(context_ref(user)) != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED))
        revise(owner, NULL, user);
    return result;
}

bool peers_include(struct context *owner, const struct context *user)
{
    bool found = false;
    device_lock(owner->device);
    for (uint32_t i = 0; i < owner->peer_count; i++)
        found |= owner->peers[i].context == user && context_ref_lives(owner->peers[i]);
    device_unlock(owner->device);
    return found;
}

void peers_review(void)
{
    each_device (device)
        each_context (context, device)
            if (LOAD(context->peer_count))
                revise(context, NULL, NULL);
}
