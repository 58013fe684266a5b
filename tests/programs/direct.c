/* Linked straight to the driver. Prints the code of an over-cap request in each stream flavour. */
#include <cuda.h>
#include <stdio.h>

__typeof__(cuMemAllocAsync) cuMemAllocAsync_ptsz;

int main(void)
{
    CUcontext context;
    CUdeviceptr address;
    size_t size = (size_t)3 << 30;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    printf("%d ", cuMemAlloc(&address, size));
    printf("%d ", cuMemAllocAsync(&address, size, NULL));
    printf("%d\n", cuMemAllocAsync_ptsz(&address, size, NULL));
    return 0;
}
