#include "base/array.h"

#include <errno.h>
#include <sys/mman.h>

void *memory_map(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void memory_unmap(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}

SLOW int array_grow(struct array *array, size_t bytes)
{
    bytes = round_up(max_u64(bytes, 2 * array->bytes), 4 * KIB);
    void *data =
        array->data ? mremap(array->data, array->bytes, bytes, MREMAP_MAYMOVE) : memory_map(bytes);
    if (!data || data == MAP_FAILED)
        return -ENOMEM;
    *array = (struct array){data, bytes};
    return 0;
}

void array_release(struct array *array)
{
    memory_unmap(array->data, array->bytes);
    *array = (struct array){0};
}
