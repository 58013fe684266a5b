/*
 * Linked to some CUDA runtime. Prints the code of an over-cap cudaMalloc, and whose cuMemAlloc and
 * cuMemFree the runtime has stored: NVIDIA's own gets no further than that on a stand-in driver.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

int cudaMalloc(void **address, size_t size);

static int print_holders(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size, (void)data;
    if (*object->dlpi_name && !strstr(object->dlpi_name, "libcudart"))
        return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        void **words = (void **)((object->dlpi_addr + part->p_vaddr) & ~(sizeof(void *) - 1));
        size_t count =
            part->p_type == PT_LOAD && part->p_flags & PF_W ? part->p_memsz / sizeof(void *) : 0;
        for (size_t i = 0; i < count; i++) {
            Dl_info found;
            if (words[i] && dladdr(words[i], &found) && found.dli_saddr == words[i] &&
                (!strcmp(found.dli_sname, "cuMemAlloc_v2") ||
                 !strcmp(found.dli_sname, "cuMemFree_v2")))
                printf("%s:%s\n", basename(found.dli_fname), found.dli_sname);
        }
    }
    return 0;
}

int main(void)
{
    void *address;
    printf("%d\n", cudaMalloc(&address, (size_t)3 << 30));
    return dl_iterate_phdr(print_holders, NULL);
}
