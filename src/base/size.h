/* Sizes as people write and read them. Every unit is binary, as GPU sizes are quoted. */
#pragma once

#include "base/text.h"

/* Reads "8G", "8 GiB", "0.5gb" or "8589934592". Returns NULL, or what is wrong with the text. */
const char *size_parse(struct slice text, uint64_t *bytes);

#define WHOLE UINT64_C(1000000000)

/* Reads "12.5%" as parts of WHOLE. Returns NULL, or what is wrong with the text. */
const char *size_parse_percent(struct slice text, uint64_t *parts);

struct size_text {
    char text[24];
};

/* "512 B", "20.00 MiB", "3.52 GiB" */
struct size_text size_format(uint64_t bytes);

/* For use within one expression, such as an argument of printf. */
#define SIZE(bytes) (size_format(bytes).text)
