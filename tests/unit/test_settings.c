#include "base/log.h"
#include "base/map.h"
#include "base/options.h"
#include "base/size.h"
#include "tests/random.h"
#include "tests/unit/unit.h"
#include "trace/identity.h"

#include <stdlib.h>
#include <string.h>

#define CARD (80 * GIB)

static const uint8_t uuid[UUID_BYTES] = {0xab, 0xcd, 0xef, 0x01, 0x23};

static uint64_t limit_of(const char *text, int device)
{
    struct limits limits;
    struct slice culprit;
    const char *problem = limits_parse(slice_of(text), &limits, &culprit);
    if (problem)
        fail_msg("%s: %s", text, problem);
    return limits_resolve(&limits, device, device ? (uint8_t[UUID_BYTES]){1} : uuid, CARD);
}

static void test_spellings_of_one_size(void **state)
{
    (void)state;
    static const char *const spellings[] = {"8G",
                                            "8g",
                                            "8GB",
                                            "8Gi",
                                            "8 GiB",
                                            "8192M",
                                            "8589934592",
                                            "8gib",
                                            "8.0G",
                                            "8.G",
                                            "008G",
                                            " 8G ",
                                            "\t8G\r",
                                            "8G\r\n",
                                            "\"8G\"",
                                            "'8G'",
                                            "\" 8G \"\r",
                                            "\"'8G'\"",
                                            "8388608K",
                                            "10%",
                                            "10 %",
                                            "10.0%",
                                            "0.0078125T",
                                            "8589934592B",
                                            "8G,",
                                            "0=8G",
                                            " 0 = 8G ",
                                            "0=\"8G\"",
                                            "\"0=8G\",\"1=4G\"",
                                            "1=4G,8G",
                                            "4G, 0=8G",
                                            "GPU-abcdef01=8G",
                                            "gpu-ABCDEF01-23=8G",
                                            "GPU-abcdef01-2300-0000-0000-000000000000=8G"};
    for (size_t i = 0; i < COUNT(spellings); i++)
        assert_int_equal(limit_of(spellings[i], 0), 8 * GIB);
}

static void test_fractions_and_devices(void **state)
{
    (void)state;
    assert_int_equal(limit_of("0.5g", 0), 512 * MIB);
    assert_int_equal(limit_of(".5G", 0), 512 * MIB);
    assert_int_equal(limit_of("1.5g", 0), 1536 * MIB);
    assert_int_equal(limit_of("010g", 0), 10 * GIB);
    assert_int_equal(limit_of("100%", 0), CARD);
    assert_int_equal(limit_of("1T", 0), CARD);
    assert_int_equal(limit_of("0=8G,1=50%", 1), CARD / 2);
    assert_int_equal(limit_of("8G,1=16G", 1), 16 * GIB);
    assert_int_equal(limit_of("0=8G", 1), NO_LIMIT);
    assert_int_equal(limit_of("0=8G,GPU-abcd=4G", 0), 4 * GIB);
}

static void test_what_is_ambiguous_or_wrong_is_refused(void **state)
{
    (void)state;
    static const char *const wrong[] = {"8",
                                        "8000",
                                        "0.5",
                                        "1,5G",
                                        "0",
                                        "0G",
                                        "0%",
                                        "101%",
                                        "100.1%",
                                        "-1G",
                                        "+8G",
                                        "8X",
                                        "8GG",
                                        "G",
                                        "%",
                                        "8 G B",
                                        "1e9",
                                        "0x10G",
                                        "1.2.3G",
                                        "8G;4G",
                                        "8G 4G",
                                        "8G,4G",
                                        "0=8G,0=4G",
                                        "=8G",
                                        "0=",
                                        ",",
                                        ",8G",
                                        "8G,,1=4G",
                                        "x=8G",
                                        "-1=8G",
                                        "64=8G",
                                        "0=1=8G",
                                        "GPU-=8G",
                                        "GPU-xyz=8G",
                                        "\"8G",
                                        "8G # half",
                                        "8589934592.5",
                                        "99999999999T",
                                        "999999999999999999999999999999G",
                                        "none",
                                        "1,024M",
                                        "GPU-abcdef01-2300-0000-0000-0000000000000=8G"};
    struct limits limits;
    struct slice culprit;
    for (size_t i = 0; i < COUNT(wrong); i++)
        if (!limits_parse(slice_of(wrong[i]), &limits, &culprit))
            fail_msg("accepted %s", wrong[i]);
}

static void test_defaults_and_empty_values(void **state)
{
    (void)state;
    static struct options options;
    clearenv();
    setenv("GPUCAP_LIMIT", " \"\"\r", 1);
    setenv("GPUCAP_MODE", "'Watch'\r", 1);
    setenv("GPUCAP_DIR", "~/my traces\r", 1);
    setenv("HOME", "/home/a", 1);
    assert_int_equal(options_read(&options), 0);
    assert_int_equal(options.limits.count, 0);
    assert_int_equal(options.mode, MODE_WATCH);
    assert_int_equal(options.ring_bytes, 32 * MIB);
    assert_int_equal(options.log, LOG_WARN);
    assert_string_equal(options.dir, "/home/a/my traces");
}

static void test_sizes_as_shown(void **state)
{
    (void)state;
    assert_string_equal(SIZE(0), "0 B");
    assert_string_equal(SIZE(1023), "1023 B");
    assert_string_equal(SIZE(20 * MIB), "20.00 MiB");
    assert_string_equal(SIZE(3 * GIB + 532 * MIB), "3.52 GiB");
    assert_string_equal(SIZE(UINT64_MAX), "16.00 EiB");
}

static void test_text_stays_text(void **state)
{
    (void)state;
    char text[] = "a\x1b[2J\xc2\x9b\xc3\xa9";
    text_defuse(text);
    assert_string_equal(text, "a?[2J??\xc3\xa9");
    assert_string_equal(text_shell_word("/tmp/a-1.gpucap").text, "/tmp/a-1.gpucap");
    assert_string_equal(text_shell_word("it's $(x)").text, "'it'\\''s $(x)'");
}

#define SCRIPT(command) identity_script(command, sizeof(command))

static void test_only_the_script_is_taken_from_a_command(void **state)
{
    (void)state;
    assert_string_equal(SCRIPT("/usr/bin/python3.12\0-u\0train.py\0--token\0secret"), "train.py");
    assert_string_equal(SCRIPT("python\0-X\0secret\0-Wignore\0train.py"), "train.py");
    assert_string_equal(SCRIPT("python\0-um\0pkg.train\0secret"), "pkg.train");
    assert_string_equal(SCRIPT("python\0-mpkg\0secret"), "pkg");
    assert_string_equal(SCRIPT("python\0-c\0secret\0secret"), "");
    assert_string_equal(SCRIPT("python\0-Scsecret\0secret"), "");
    assert_string_equal(SCRIPT("python\0-\0secret"), "");
    assert_string_equal(SCRIPT("python\0-X"), "");
    assert_string_equal(SCRIPT("python-server\0secret"), "");
    assert_string_equal(SCRIPT("server\0secret"), "");
}

static void test_a_map_agrees_with_an_array(void **state)
{
    (void)state;
    struct record {
        struct map_entry entry;
        uint32_t value;
    };
    static uint32_t truth[5000];
    struct map map = MAP_OF(struct record);
    uint64_t seed = 1;
    uint32_t count = 0;
    for (uint32_t step = 1; step < 100000; step++) {
        uint64_t index = random_below(&seed, COUNT(truth));
        struct record *record = map_find(&map, index * 2 * MIB);
        assert_int_equal(record ? record->value : 0, truth[index]);
        if (record)
            map_remove(&map, record);
        else
            ((struct record *)map_insert(&map, index * 2 * MIB))->value = step;
        truth[index] = record ? 0 : step;
    }
    for (uint32_t cursor = 0; map_next(&map, &cursor);)
        count++;
    assert_int_equal(count, map.count);
    map_release(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_spellings_of_one_size),
        cmocka_unit_test(test_fractions_and_devices),
        cmocka_unit_test(test_what_is_ambiguous_or_wrong_is_refused),
        cmocka_unit_test(test_defaults_and_empty_values),
        cmocka_unit_test(test_sizes_as_shown),
        cmocka_unit_test(test_text_stays_text),
        cmocka_unit_test(test_only_the_script_is_taken_from_a_command),
        cmocka_unit_test(test_a_map_agrees_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
