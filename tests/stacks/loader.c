/* Loads each library named, allocates 1, 2, ... bytes through its function, and unloads it. */
#include <cuda.h>
#include <dlfcn.h>

#ifdef PYTHON_VERSION
const char *Py_GetVersion(void)
{
    return PYTHON_VERSION;
}
#endif

int main(int count, char **words)
{
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    for (int i = 1; i + 1 < count; i += 2) {
        void *library = dlopen(words[i], RTLD_NOW);
        int (*allocate)(size_t) = library ? dlsym(library, words[i + 1]) : NULL;
        if (!allocate || allocate(i / 2 + 1)) /* calls */
            return 1;
        dlclose(library);
    }
    return 0;
}
