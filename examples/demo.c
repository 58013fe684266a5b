/*
 * A service with a bug: it keeps each request's result. It runs into its limit, and is then killed,
 * as a scheduler might kill it. `make demo` runs it and shows what gpucap has to say.
 */
#include <cuda.h>
#include <signal.h>
#include <stdio.h>

#define MIB ((size_t)1 << 20)

static CUdeviceptr weights, history[1000];

static void check(CUresult result, int request)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    fprintf(stderr, "demo: request %d failed with %s\n", request, name);
    raise(SIGKILL);
}

static void serve(int request)
{
    CUdeviceptr activations;
    check(cuMemAlloc(&activations, 600 * MIB), request);
    check(cuMemAlloc(&history[request], 48 * MIB), request); /* never freed */
    check(cuMemFree(activations), request);
}

int main(void)
{
    CUcontext context;
    check(cuInit(0), 0);
    check(cuDevicePrimaryCtxRetain(&context, 0), 0);
    check(cuCtxSetCurrent(context), 0);
    check(cuMemAlloc(&weights, 1200 * MIB), 0);
    for (int request = 0; request < 1000; request++)
        serve(request);
    return 0;
}
