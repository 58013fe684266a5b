/* The grammar of a limit ("8G", "0=8G,1=50%", "GPU-<uuid>=8G"), and what it means for a device. */
#pragma once

#include "base/text.h"

#define NO_LIMIT UINT64_MAX

enum { LIMIT_EVERY = -1, LIMIT_BY_UUID = -2 };

struct limit {
    int device;    /* CUDA's number, LIMIT_EVERY or LIMIT_BY_UUID */
    char uuid[37]; /* lower case, without "GPU-"; may be a prefix */
    bool share;    /* `amount` is parts of WHOLE, not bytes */
    uint64_t amount;
};

struct limits {
    unsigned count;
    struct limit items[MAX_DEVICES + 1];
};

/* Returns NULL, or what is wrong with the part of `text` left in `*culprit`. */
const char *limits_parse(struct slice text, struct limits *limits, struct slice *culprit);

/* Whether `limit` names this device by number or UUID. `index` is negative if unknown. */
bool limit_names(const struct limit *limit, int index, const uint8_t uuid[UUID_BYTES]);

/* The device's limit in bytes, at most `total`, or NO_LIMIT. If named twice, the lower. */
uint64_t limits_resolve(const struct limits *limits, int index, const uint8_t uuid[UUID_BYTES],
                        uint64_t total);
