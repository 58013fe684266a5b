#include "base/limits.h"

#include "base/size.h"

#include <string.h>

enum { UUID_PREFIX = sizeof("GPU-") - 1 };

static const char *parse_uuid(struct slice text, struct limit *limit)
{
    static const char shape[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    limit->device = LIMIT_BY_UUID;
    for (int i = 0; i < slice_length(text); i++) {
        char c = text.start[i];
        c = c >= 'A' && c <= 'F' ? c - 'A' + 'a' : c;
        if (!shape[i] || !strchr(shape[i] == '-' ? "-" : "0123456789abcdef", c))
            return "is not a GPU's UUID";
        limit->uuid[i] = c;
    }
    return NULL;
}

static const char *parse_device(struct slice text, struct limit *limit)
{
    if (slice_length(text) > UUID_PREFIX) {
        struct slice prefix = {text.start, text.start + UUID_PREFIX};
        if (slice_is(prefix, "gpu-") || slice_is(prefix, "mig-"))
            return parse_uuid((struct slice){prefix.end, text.end}, limit);
    }
    const char *c = text.start;
    for (limit->device = 0; c < text.end && *c >= '0' && *c <= '9' && limit->device < MAX_DEVICES;)
        limit->device = limit->device * 10 + (*c++ - '0');
    bool good = c > text.start && c == text.end && limit->device < MAX_DEVICES;
    return good ? NULL : "is neither a device number nor a UUID";
}

static const char *parse_amount(struct slice text, struct limit *limit)
{
    limit->share = slice_length(text) && text.end[-1] == '%';
    if (!limit->share)
        return size_parse(text, &limit->amount);
    const char *problem = size_parse_percent(text, &limit->amount);
    if (problem)
        return problem;
    return !limit->amount ? "is zero" : limit->amount > WHOLE ? "is over 100%" : NULL;
}

static const char *parse_item(struct slice text, struct limit *limit, struct slice *culprit)
{
    *limit = (struct limit){.device = LIMIT_EVERY};
    *culprit = slice_split(&text, '=');
    if (text.start) {
        const char *problem = parse_device(*culprit, limit);
        if (problem)
            return problem;
        *culprit = slice_trim(text);
    }
    return parse_amount(*culprit, limit);
}

static bool repeats(const struct limits *limits, const struct limit *limit)
{
    for (const struct limit *other = limits->items; other < limit; other++)
        if (other->device == limit->device && !strcmp(other->uuid, limit->uuid))
            return true;
    return false;
}

const char *limits_parse(struct slice text, struct limits *limits, struct slice *culprit)
{
    limits->count = 0;
    for (struct slice rest = slice_trim(text); rest.start;) {
        struct slice item = slice_split(&rest, ',');
        if (!slice_length(item) && limits->count && !rest.start)
            break; /* a trailing comma */
        *culprit = item;
        if (limits->count == COUNT(limits->items))
            return "is one entry too many";
        struct limit *limit = &limits->items[limits->count++];
        const char *problem = parse_item(item, limit, culprit);
        if (problem)
            return problem;
        *culprit = item;
        if (repeats(limits, limit))
            return "is a second limit for the same device";
    }
    return NULL;
}

bool limit_names(const struct limit *limit, int index, const uint8_t uuid[UUID_BYTES])
{
    if (limit->device == LIMIT_BY_UUID)
        return !strncmp(text_uuid(uuid).text + UUID_PREFIX, limit->uuid, strlen(limit->uuid));
    return index >= 0 && limit->device == index;
}

uint64_t limits_resolve(const struct limits *limits, int index, const uint8_t uuid[UUID_BYTES],
                        uint64_t total)
{
    uint64_t general = NO_LIMIT, named = NO_LIMIT;
    for (const struct limit *limit = limits->items; limit < limits->items + limits->count;
         limit++) {
        uint64_t bytes = limit->share ? (uint64_t)((unsigned __int128)total * limit->amount / WHOLE)
                                      : min_u64(limit->amount, total);
        if (limit->device == LIMIT_EVERY)
            general = bytes;
        else if (limit_names(limit, index, uuid))
            named = min_u64(named, bytes);
    }
    return named != NO_LIMIT ? named : general;
}
