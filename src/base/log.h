/* Lines on standard error, each in one write and with control characters defused. */
#pragma once

#include "base/basics.h"

enum log_level { LOG_QUIET, LOG_WARN, LOG_DEBUG };

/* Set once, before other threads log. */
extern enum log_level log_level;

/* Prints if `level` is at most log_level, so LOG_QUIET always does. Keeps errno. */
PRINTF(2, 3) void log_line(enum log_level level, const char *format, ...);

#define log_error(...) log_line(LOG_QUIET, __VA_ARGS__)
#define log_warn(...) log_line(LOG_WARN, __VA_ARGS__)
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)

/* Warns the first time that this line is reached. */
#define log_warn_once(...)                                      \
    do {                                                        \
        static bool warned;                                     \
        if (!__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED)) \
            log_warn(__VA_ARGS__);                              \
    } while (0)
