/* A library that allocates. It is built twice, with different names for the same code. */
#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/prctl.h>

#ifndef NAME
#define NAME _ZN4demo7reserveEm /* demo::reserve(unsigned long) */
#endif

static inline __attribute__((always_inline)) int ask(size_t size)
{
    CUdeviceptr block;
    return cuMemAlloc(&block, size) ? -1 : 0; /* asks */
}

int NAME(size_t size)
{
    return 2 * ask(size); /* inlines */
}

struct task {
    const char *name;
    void (*call)(uintptr_t, int64_t, size_t, size_t, uint16_t);
    int64_t size;
};

static void *work(void *data)
{
    const struct task *task = data;
    prctl(PR_SET_NAME, task->name);
    task->call(task->size, task->size, 0, 0, 1);
    return NULL;
}

/* Reports a tensor through `call`, from a new thread that Python did not start. */
int on_thread(const char *name, void (*call)(uintptr_t, int64_t, size_t, size_t, uint16_t),
              int64_t size)
{
    pthread_t thread;
    struct task task = {name, call, size};
    return pthread_create(&thread, NULL, work, &task) || pthread_join(thread, NULL);
}
