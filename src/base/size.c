#include "base/size.h"

#include <inttypes.h>
#include <stdio.h>

typedef unsigned __int128 wide;

/* digits / divisor. Not strtod, which follows the host program's locale and reads hexadecimal. */
struct decimal {
    wide digits, divisor;
};

/* Takes a number off the front of `text`. */
static const char *take_decimal(struct slice *text, struct decimal *number)
{
    bool point = false, any = false;
    *number = (struct decimal){0, 1};
    for (; text->start < text->end; text->start++) {
        char c = *text->start;
        if (c == '.' && !point) {
            point = true;
        } else if (c < '0' || c > '9') {
            break;
        } else if (number->digits >> 80 || number->divisor >> 80) {
            return "has too many digits";
        } else {
            number->digits = number->digits * 10 + (c - '0');
            number->divisor *= point ? 10 : 1;
            any = true;
        }
    }
    *text = slice_trim(*text);
    return any ? NULL : "does not begin with a number";
}

/* Returns the unit's power of two, or -1. */
static int unit_shift(struct slice unit)
{
    static const char *const suffixes[] = {"", "b", "i", "ib"};
    if (slice_is(unit, "b") || slice_is(unit, "bytes"))
        return 0;
    for (int power = 0; power < 4; power++)
        for (size_t i = 0; i < COUNT(suffixes); i++)
            if ((*unit.start | 0x20) == "kmgt"[power] &&
                slice_is((struct slice){unit.start + 1, unit.end}, suffixes[i]))
                return 10 * (power + 1);
    return -1;
}

const char *size_parse(struct slice text, uint64_t *bytes)
{
    struct decimal number;
    const char *problem = take_decimal(&text, &number);
    if (problem)
        return problem;
    bool bare = !slice_length(text);
    int shift = bare ? 0 : unit_shift(text);
    if (shift < 0)
        return "has an unknown unit";
    /* Nobody means 8000 bytes, and we cannot tell what they do mean. */
    if (bare && (number.divisor > 1 || number.digits < MIB))
        return "needs a unit";
    wide value = (number.digits << shift) / number.divisor;
    if (value >> 63)
        return "is too large";
    *bytes = (uint64_t)value;
    return value ? NULL : "is zero";
}

const char *size_parse_percent(struct slice text, uint64_t *parts)
{
    struct decimal number;
    const char *problem = take_decimal(&text, &number);
    if (problem)
        return problem;
    if (!slice_is(text, "%"))
        return "is not a percentage";
    wide value = number.digits * (WHOLE / 100) / number.divisor;
    *parts = value >> 63 ? INT64_MAX : (uint64_t)value;
    return NULL;
}

struct size_text size_format(uint64_t bytes)
{
    struct size_text out;
    int power = bytes ? (63 - __builtin_clzll(bytes)) / 10 : 0;
    if (!power) {
        snprintf(out.text, sizeof(out.text), "%" PRIu64 " B", bytes);
        return out;
    }
    unsigned hundredths = (unsigned)((((wide)bytes * 200 >> 10 * power) + 1) / 2);
    snprintf(out.text, sizeof(out.text), "%u.%02u %ciB", hundredths / 100, hundredths % 100,
             "KMGTPE"[power - 1]);
    return out;
}
