/*
 * phases plain|stream: keeps some weights, goes through a phase of large blocks, and then through
 * a long one of small blocks. The sizes vary, but are the same in each run. Exits 1 if refused.
 */
#include "tests/random.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 24 };

static int ordered;
static uint64_t seed;

static CUdeviceptr take(size_t size)
{
    CUdeviceptr block;
    if (ordered ? cuMemAllocAsync(&block, size, NULL) : cuMemAlloc(&block, size))
        exit(1);
    return block;
}

static void give(CUdeviceptr block)
{
    if (block && (ordered ? cuMemFreeAsync(block, NULL) : cuMemFree(block)))
        exit(2);
}

static void churn(int rounds, size_t largest)
{
    CUdeviceptr blocks[SLOTS] = {0};
    for (int i = 0; i < rounds; i++) {
        CUdeviceptr *slot = &blocks[random_below(&seed, SLOTS)];
        give(*slot);
        *slot = take(1 + random_below(&seed, largest));
    }
    for (int i = 0; i < SLOTS; i++)
        give(blocks[i]);
}

int main(int argc, char **argv)
{
    CUcontext context;
    if (argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 2;
    ordered = !strcmp(argv[1], "stream");
    for (int i = 0; i < 10; i++)
        take(30 << 20);
    churn(200, 200 << 20);
    churn(1000, 3 << 20);
    return 0;
}
