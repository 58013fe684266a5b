/* The GPUSIM_* variables, parsed.
 *
 * The cards and the context size belong to the machine: `run` folds them into GPUSIM_MACHINE, so
 * that every descendant agrees on them. The rest is read by each process as it loads a library.
 * Nothing changes after settings_load(), so there is no lock. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#define KIB (1ULL << 10)
#define MIB (1ULL << 20)

enum { MAX_CARDS = 16, MAX_FAILURES = 8, FUTURE_VERSION = 14000 };
enum vmm_support { VMM_WORKS, VMM_ABSENT, VMM_LIES };
enum nvml_view { NVML_OWN_PIDS, NVML_HOST_PIDS, NVML_NO_PROCESSES };

struct failure {
    char name[64]; /* a function, or "*" */
    uint64_t nth;  /* counted from 1 */
    int code;
};

struct settings {
    uint32_t machine; /* 30 bits that tell this machine from others on the host */
    int cards;
    uint64_t card_bytes[MAX_CARDS];
    uint64_t context_bytes;
    uint64_t granularity;
    uint64_t reserve_max;
    uint64_t polls;
    int driver;
    enum vmm_support vmm;
    enum nvml_view nvml;
    bool reenter;
    bool capture_refuses_vmm;
    const char *stats;  /* NULL when unset */
    const char *future; /* NULL when unset */
    int failure_count;
    struct failure failures[MAX_FAILURES];
};

extern struct settings settings;

/* Ends the process if a value is wrong. Without GPUSIM_MACHINE, invents a new machine. */
void settings_load(void);
void settings_export_machine(void);
_Noreturn void settings_reject(const char *variable, const char *expected);

#endif
