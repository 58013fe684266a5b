/*
 * load THREADS DEVICES LIVE CALLS: holds LIVE small blocks, then makes CALLS more calls, plain on
 * even threads and stream-ordered on odd ones. Prints the resident bytes before the blocks, after a
 * quarter of the calls, and at the end.
 */
#include "tests/programs/check.h"

#include <unistd.h>

static uint64_t threads, devices, live, calls;
static CUdeviceptr *blocks;
static pthread_barrier_t barrier;

static void print_resident(void)
{
    char text[128] = "", *second;
    if (pthread_barrier_wait(&barrier)) {
        FILE *file = fopen("/proc/self/statm", "r");
        CHECK(file && fgets(text, sizeof(text), file));
        strtoull(text, &second, 10);
        printf("%lu\n", number(second) * getpagesize());
        fclose(file);
    }
    pthread_barrier_wait(&barrier);
}

static void fill(CUdeviceptr *block, bool ordered, uint64_t *seed)
{
    size_t size = random_size(seed, 13);
    OK(ordered ? cuMemAllocAsync(block, size, NULL) : cuMemAlloc(block, size));
}

static void *work(void *argument)
{
    uint64_t thread = (size_t)argument, seed = thread, count = live / threads;
    CUdeviceptr *own = blocks + thread * count;
    bool ordered = thread / devices % 2;
    use_device((int)(thread % devices));
    for (uint64_t i = 0; i < count; i++)
        own[i] = 0;
    print_resident();
    for (uint64_t i = 0; i < count; i++)
        fill(&own[i], ordered, &seed);
    for (uint64_t pair = 0, pairs = calls / threads / 2; pair < pairs; pair++) {
        /* Mostly recent blocks, as programs do, and now and then any. */
        CUdeviceptr *block = &own[random_below(&seed, pair % 16 ? min_u64(count, 64) : count)];
        OK(ordered ? cuMemFreeAsync(*block, NULL) : cuMemFree(*block));
        fill(block, ordered, &seed);
        if (pair == pairs / 4)
            print_resident();
    }
    print_resident();
    return NULL;
}

int main(int count, char **words)
{
    CHECK(count == 5);
    threads = number(words[1]);
    devices = number(words[2]);
    live = number(words[3]);
    calls = number(words[4]);
    blocks = calloc(live, sizeof(*blocks));
    pthread_barrier_init(&barrier, NULL, threads);
    on_threads(threads, work);
    return 0;
}
