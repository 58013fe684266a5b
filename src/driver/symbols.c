#include "driver/symbols.h"

#include <dlfcn.h>

PER_THREAD bool inside_gpucap;

/* With a version, so as to pass over interposers, which have none. */
static dlsym_function *versioned_dlsym(void)
{
    return (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
}

/* Not a tail call, since RTLD_NEXT is relative to the caller. */
__attribute__((noinline)) void *symbols_after_us(const char *name)
{
    void *volatile found = versioned_dlsym()(RTLD_NEXT, name);
    return found;
}

dlsym_function *symbols_next_dlsym(void)
{
    static dlsym_function *next;
    if (unlikely(!LOAD(next)))
        STORE(next, (dlsym_function *)symbols_after_us("dlsym"));
    return LOAD(next);
}

void *symbols_own(void *library, const char *name)
{
    return versioned_dlsym()(library, name);
}

void *symbols_next(void *library, const char *name)
{
    void *own = symbols_own(library, name), *exported = own ? symbols_after_us(name) : NULL;
    if (!own || (exported && exported != own))
        return exported;
    void *offered = symbols_next_dlsym()(library, name);
    return offered ? offered : own;
}
