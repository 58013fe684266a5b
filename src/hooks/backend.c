/*
 * The one thing done as the library loads. Nothing beneath PyTorch's own cache can fill the holes
 * inside it, so `full` mode has it pass every tensor down, and PyTorch reads that setting as it
 * loads.
 */
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BACKEND "backend:cudaMallocAsync"

/* The first is the one that every version reads. */
static const char *const spellings[] = {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};

static struct slice setting(const char *name)
{
    return slice_trim(slice_of(getenv(name) ?: ""));
}

static void add_backend(const char *name)
{
    char *joined;
    struct slice given = setting(name);
    bool comma = slice_length(given) && given.end[-1] != ',';
    if (asprintf(&joined, "%.*s%s" BACKEND, slice_length(given), given.start, comma ? "," : "") < 0)
        return;
    setenv(name, joined, true);
    free(joined);
}

static __attribute__((constructor)) void choose_backend(void)
{
    if (!slice_is(setting("GPUCAP_MODE"), "full"))
        return;
    for (size_t i = 0; i < COUNT(spellings); i++)
        if (strstr(setting(spellings[i]).start, "backend"))
            return;
    /* PyTorch reads only one of the two, so setting another would hide the user's options. */
    if (getenv(spellings[1]))
        add_backend(spellings[1]);
    if (getenv(spellings[0]) || !getenv(spellings[1]))
        add_backend(spellings[0]);
}
