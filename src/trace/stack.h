/* The calling thread's stack, stored once in the trace and known afterwards by number. */
#pragma once

#include "trace/format.h"

struct stack {
    uint32_t id; /* 0 if none was taken */
    /* Equal for two stacks with the same Python frames, or with none and the same native ones. */
    uint32_t caller;
};
