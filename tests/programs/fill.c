/* fill MIB: allocates blocks of that size until one is refused, frees them all, and exits 1. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 4096 };

static CUdeviceptr blocks[MOST];

static __attribute__((noinline)) int fill(size_t size)
{
    int count = 0;
    while (count < MOST && cuMemAlloc(&blocks[count], size) == CUDA_SUCCESS)
        count++;
    return count;
}

int main(int argc, char **argv)
{
    CUcontext context;
    if (argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 2;
    int count = fill(strtoul(argv[1], NULL, 10) << 20);
    printf("%d\n", count);
    while (count)
        cuMemFree(blocks[--count]);
    return 1;
}
