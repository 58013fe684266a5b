/* Exits 0 if RTLD_NEXT still starts from its caller with gpucap preloaded. */
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    /* The preload follows this program. From inside the preload, it would not be found. */
    if (!dlsym(RTLD_NEXT, "gpucap_mark"))
        return 1;
    if (dlsym(RTLD_NEXT, "puts") != (void *)puts)
        return 2;
    return dlsym(RTLD_NEXT, "no_such_function") || !dlerror() ? 3 : 0;
}
