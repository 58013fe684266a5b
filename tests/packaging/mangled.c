/* Allocates until it is refused, from a function with a C++ name. Needs no C++ library. */
#include <cuda.h>

void grow(void) __asm__("_ZN5model4growEv");

__attribute__((noinline)) void grow(void)
{
    CUdeviceptr block;
    while (cuMemAlloc(&block, 100 << 20) == CUDA_SUCCESS)
        continue;
}

int main(void)
{
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 2;
    grow();
    return 1;
}
