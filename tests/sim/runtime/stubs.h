/*
 * Shorthand for the stand-in maths libraries, most of whose calls only return a status. These
 * libraries include none of NVIDIA's headers, which the build does not have. A call leaves out
 * the parameters after the last one that it uses, which the calling convention allows.
 */
#ifndef SIM_RUNTIME_STUBS_H
#define SIM_RUNTIME_STUBS_H

#include <stddef.h>

#include "base.h"

/* Parameters that come before one that is used: each any pointer, integer or enumeration. */
#define SKIP_1(name) UNUSED long name
#define SKIP_2(name) SKIP_1(name##a), SKIP_1(name##b)
#define SKIP_4(name) SKIP_2(name##a), SKIP_2(name##b)

#define RETURNS(name, value)     \
    __typeof__(value) name(void) \
    {                            \
        return value;            \
    }

#define DOES_NOTHING(name) RETURNS(name, 0)

/* A call that stores `value` through its last parameter, `out`. */
#define STORES(name, value, ...) \
    int name(__VA_ARGS__)        \
    {                            \
        *out = (value);          \
        return 0;                \
    }

/* A handle or descriptor with nothing behind it. It only has to differ from NULL. */
#define EMPTY_OBJECT ((void *)"")
#define CREATES_EMPTY(name) STORES(name, EMPTY_OBJECT, void **out)

#endif
