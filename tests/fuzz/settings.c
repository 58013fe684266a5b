/* Fuzzes the settings: every one is given the input as its value. */
#include "base/options.h"
#include "base/size.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A limit that was accepted never means more than the card, and a bare one never means none. */
static void check_limits(const struct limits *limits)
{
    static const uint8_t uuid[UUID_BYTES] = {0x12, 0x34, 0x56, 0x78};
    assert(limits->count <= COUNT(limits->items));
    for (int device = -1; device < 2; device++) {
        uint64_t limit = limits_resolve(limits, device, uuid, 80 * GIB);
        assert(limit <= 80 * GIB || limit == NO_LIMIT);
        for (unsigned i = 0; i < limits->count; i++)
            assert(limits->items[i].device != LIMIT_EVERY || limit != NO_LIMIT);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *value = strndup((const char *)data, size);
    for (const struct option_row *row = option_rows; value && row->variable; row++) {
        struct options options = {0};
        if (option_set(&options, row, row->variable, value))
            continue;
        options_settle_dir(&options);
        check_limits(&options.limits);
        assert(strlen(options.group) < NAME_SIZE && strlen(options.dir) < PATH_MAX);
        assert(options.mode <= MODE_FULL && options.ring_bytes <= 16 * GIB);
    }
    free(value);
    return 0;
}
