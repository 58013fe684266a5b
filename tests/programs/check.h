/* For test programs that call the driver. */
#pragma once

#include "base/basics.h"
#include "tests/random.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                        \
        }                                                                   \
    } while (0)

#define OK(call) CHECK((call) == CUDA_SUCCESS)

static inline CUcontext use_device(int device)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

/* Runs `work` on `count` threads, giving each its number. */
static inline void on_threads(size_t count, void *(*work)(void *))
{
    pthread_t threads[count];
    for (size_t i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static inline uint64_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}
