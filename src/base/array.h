/*
 * Growable zeroed memory straight from the kernel: the host program may have replaced malloc, or
 * be inside it. A zeroed array is empty. Growing may move the data. The caller locks.
 */
#pragma once

#include "base/basics.h"

struct array {
    void *data;
    size_t bytes;
};

int array_grow(struct array *array, size_t bytes);
void array_release(struct array *array);

/* Makes room for at least `bytes`. Returns 0 or -ENOMEM. */
static inline int array_reserve(struct array *array, size_t bytes)
{
    return likely(bytes <= array->bytes) ? 0 : array_grow(array, bytes);
}

/* Zeroed memory that never moves and costs nothing until touched; NULL if there is none. */
void *memory_map(size_t bytes);
void memory_unmap(void *memory, size_t bytes);
