/* Included before every source of the portable build, which brings its own libraries. */
#pragma once

/* By path, so that no search path finds another in its place, and none of the job's finds it. */
#define LIBUNWIND "$ORIGIN/gpucap/libunwind.so.8"

/* The tool itself, into which the demangler is linked. */
#define DEMANGLER NULL
