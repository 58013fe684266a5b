/* Between `gpucap dump` and its formats, each of which is a row in dump.c. */
#pragma once

#include "analysis/job.h"

#include <stdio.h>

struct dump {
    const struct job *job;
    FILE *out;         /* a format may stop early once this has an error; the caller reports it */
    uint64_t from, to; /* the events wanted, in nanoseconds since the job began */
};

typedef void dump_format(const struct dump *dump);

dump_format dump_text, dump_csv, dump_jsonl;
