/* Another interposer: hooks dlsym, exports a free of its own, and finds the real one by handle. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "driver/symbols.h"

int shim_frees;

int cuMemFree_v2(uint64_t address)
{
    static int (*real)(uint64_t);
    dlsym_function *lookup = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    if (!real)
        real = (int (*)(uint64_t))lookup(dlopen(CUDA_LIBRARY, RTLD_LAZY), "cuMemFree_v2");
    shim_frees++;
    return real(address);
}

void *dlsym(void *handle, const char *name)
{
    void *found = ((dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC))(handle, name);
    return found && !strcmp(name, "cuMemFree_v2") ? (void *)cuMemFree_v2 : found;
}
