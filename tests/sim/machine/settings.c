#include "settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MACHINE_MASK ((1U << 30) - 1)

struct settings settings;

void settings_reject(const char *variable, const char *expected)
{
    fprintf(stderr, "gpusim: %s=%s: expected %s\n", variable, getenv(variable), expected);
    _exit(2);
}

static const char *text_of(const char *variable, const char *fallback)
{
    const char *text = getenv(variable);
    return text && *text ? text : fallback;
}

/* Each take_* function reads from *text and moves it past what it read. */
static bool take_char(const char **text, char wanted)
{
    bool found = toupper((unsigned char)**text) == wanted;
    *text += found;
    return found;
}

static bool take_number(const char **text, uint64_t *number)
{
    const char *start = *text;
    for (*number = 0; isdigit((unsigned char)**text); ++*text)
        *number = *number * 10 + (**text - '0');
    return *text > start && *text - start <= 18;
}

static bool take_size(const char **text, uint64_t *size)
{
    if (!take_number(text, size))
        return false;
    for (int unit = 0; unit < 4; unit++)
        if (take_char(text, "KMGT"[unit]))
            return !__builtin_mul_overflow(*size, KIB << (10 * unit), size);
    return true;
}

static bool parse_cards(const char *text)
{
    settings.cards = 0;
    do {
        uint64_t size;
        if (settings.cards == MAX_CARDS || !take_size(&text, &size) || size < MIB ||
            size > MIB * MIB)
            return false;
        settings.card_bytes[settings.cards++] = size;
    } while (take_char(&text, ','));
    return !*text;
}

static bool take_failure(const char **text, struct failure *failure)
{
    size_t length = strcspn(*text, ":");
    uint64_t code = 2;
    if (!length || length >= sizeof failure->name)
        return false;
    memcpy(failure->name, *text, length);
    *text += length;
    if (!take_char(text, ':') || !take_number(text, &failure->nth) ||
        (take_char(text, ':') && !take_number(text, &code)))
        return false;
    failure->code = (int)code;
    return failure->nth && code && code <= 999;
}

static bool parse_failures(const char *text)
{
    do {
        if (settings.failure_count == MAX_FAILURES ||
            !take_failure(&text, &settings.failures[settings.failure_count++]))
            return false;
    } while (take_char(&text, ','));
    return !*text;
}

static uint64_t read_size(const char *variable, const char *fallback)
{
    const char *text = text_of(variable, fallback);
    uint64_t size;
    if (!take_size(&text, &size) || *text)
        settings_reject(variable, "a whole number, with K, M, G or T if it is a size");
    return size;
}

/* The position of the value among `choices`, which are separated by '|'. Unset means the first. */
static int read_choice(const char *variable, const char *choices)
{
    const char *text = text_of(variable, NULL);
    const char *choice = choices;
    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (!text || (strlen(text) == length && !memcmp(text, choice, length)))
            return index;
        choice += length;
        take_char(&choice, '|');
    }
    settings_reject(variable, choices);
}

static void invent_machine(void)
{
    if (!parse_cards(text_of("GPUSIM_DEVICES", "80G")))
        settings_reject("GPUSIM_DEVICES", "up to 16 sizes from 1M to 1T, such as 80G,6144M");
    settings.context_bytes = read_size("GPUSIM_CONTEXT", "400M");
    if (getrandom(&settings.machine, sizeof settings.machine, GRND_NONBLOCK) < 0)
        settings.machine = getpid();
}

static void inherit_machine(const char *text)
{
    uint64_t machine;
    if (!take_number(&text, &machine) || !take_char(&text, ':') ||
        !take_number(&text, &settings.context_bytes) || !take_char(&text, ':') ||
        !parse_cards(text))
        settings_reject("GPUSIM_MACHINE", "the value that the simulator's `run` gave it");
    settings.machine = machine;
}

static void read_driver(void)
{
    uint64_t version = read_size("GPUSIM_DRIVER", "13000");
    if (version < 11030 || version > 13000 || version % 10)
        settings_reject("GPUSIM_DRIVER", "a version from 11030 to 13000, such as 12080");
    settings.future = text_of("GPUSIM_FUTURE", NULL);
    settings.driver = settings.future ? FUTURE_VERSION : (int)version;
}

void settings_load(void)
{
    const char *machine = text_of("GPUSIM_MACHINE", NULL);
    const char *failures = text_of("GPUSIM_FAIL", NULL);
    if (machine)
        inherit_machine(machine);
    else
        invent_machine();
    settings.machine &= MACHINE_MASK;
    read_driver();
    if (failures && !parse_failures(failures))
        settings_reject("GPUSIM_FAIL", "name:N[:code] or *:N[:code], with N from 1");
    settings.granularity = read_size("GPUSIM_GRANULARITY", "2M");
    if (settings.granularity < 4 * KIB || settings.granularity > 1024 * MIB ||
        __builtin_popcountll(settings.granularity) != 1)
        settings_reject("GPUSIM_GRANULARITY", "a power of two from 4K to 1G");
    settings.reserve_max = read_size("GPUSIM_RESERVE_MAX", "32T");
    settings.polls = read_size("GPUSIM_POLLS", "8");
    settings.vmm = read_choice("GPUSIM_VMM", "1|0|lies");
    settings.nvml = read_choice("GPUSIM_NVML", "own-pids|host-pids|no-processes");
    settings.reenter = read_choice("GPUSIM_REENTER", "0|1");
    settings.capture_refuses_vmm = read_choice("GPUSIM_CAPTURE_VMM", "allow|refuse");
    settings.stats = text_of("GPUSIM_STATS", NULL);
}

void settings_export_machine(void)
{
    char text[32 * (MAX_CARDS + 2)];
    int length = sprintf(text, "%" PRIu32 ":%" PRIu64, settings.machine, settings.context_bytes);
    for (int card = 0; card < settings.cards; card++)
        length += sprintf(text + length, "%c%" PRIu64, card ? ',' : ':', settings.card_bytes[card]);
    setenv("GPUSIM_MACHINE", text, 1);
}
