/*
 * How programs find our hooks when they do not link to them: through dlsym, and through the
 * driver's resolvers. Either way the real lookup goes first, and only an answer that we recognise
 * is replaced.
 */
#include "hooks/hooks.h"

#include "base/log.h"
#include "device/mode.h"
#include "driver/driver.h"

#include <dlfcn.h>
#include <string.h>

bool hooks_bound[2];

/*
 * Takes no lock, since the driver's constructor may call us under the loader's. Threads that race
 * here store the same values.
 */
bool hooks_bind(enum library library)
{
    static PER_THREAD bool binding;
    if (LOAD(hooks_bound[library]) || binding)
        return LOAD(hooks_bound[library]);
    binding = true;
    void *handle =
        dlopen(library == LIBRARY_CUDA ? CUDA_LIBRARY : NVML_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (handle) {
        for (struct hook *hook = hooks; hook->name; hook++) {
            if (hook->library == library) {
                hook->own = symbols_own(handle, hook->name);
                hook->next = symbols_next(handle, hook->name);
            }
        }
        if (library == LIBRARY_CUDA)
            driver_fill(handle);
        STORE(hooks_bound[library], true); /* publishes the pointers to hook_target */
    }
    dlerror();
    binding = false;
    return handle;
}

static struct hook *exported_as(const char *name)
{
    if (!name || (strncmp(name, "cu", 2) != 0 && strncmp(name, "nvml", 4) != 0))
        return NULL;
    for (struct hook *hook = hooks; hook->name; hook++)
        if (!strcmp(hook->name, name))
            return hook;
    return NULL;
}

static void *hooked_dlsym(void *handle, const char *name)
{
    const struct hook *hook = exported_as(name);
    bool present = hooks_bind(hook->library) && hook->own;
    void *found = symbols_next_dlsym()(handle, name);
    /* Our export must not suggest a driver that is absent: ask again as if we were not here. */
    if (found == hook->wrapper && !present)
        return symbols_after_us(name);
    return found && present && (found == hook->own || found == hook->next) ? hook->wrapper : found;
}

/* Tells dlsym.S where to jump. RTLD_NEXT is how an interposer below us finds the driver. */
__attribute__((used)) dlsym_function *lookup_route(void *handle, const char *name)
{
    return handle != RTLD_NEXT && !inside_gpucap && exported_as(name) ? hooked_dlsym
                                                                      : symbols_next_dlsym();
}

static void *resolve(const struct hook *hook)
{
    CUresult (*resolver)(const char *, void **, int, cuuint64_t) = hooks[RESOLVER_ROW].next;
    void *function = NULL;
    cuuint64_t flags = hook->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                        : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    return !resolver || resolver(hook->query, &function, hook->version, flags) ? NULL : function;
}

CUresult lookup_substitute(const char *name, int version, void **function)
{
    const struct hook *older = NULL;
    for (const struct hook *hook = hooks; *function && hook->name; hook++) {
        if (!hook->query || strcmp(hook->query, name) != 0)
            continue;
        if (hook->next && resolve(hook) == *function) {
            *function = hook->wrapper;
            return CUDA_SUCCESS;
        }
        older = hook->version <= version ? hook : older;
    }
    /* A form from before our oldest is a 32-bit relic, and harmless. */
    if (older && older->essential)
        mode_distrust(older->query, version);
    else if (older)
        log_debug("passing on an unknown form of %s for CUDA version %d", name, version);
    return CUDA_SUCCESS;
}
