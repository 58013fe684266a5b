/* Our beliefs about NVIDIA's driver, as tests that run unchanged on it and on the simulator.
 *
 * A failure on a real GPU is a fault in the simulator. Each test has a process to itself, so it may
 * poison a context or leave a capture open, and need not free anything. It starts with device 0's
 * primary context current, unless it is COLD. */
#ifndef CONFORMANCE_H
#define CONFORMANCE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>
#include <cuda.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum role { ROLE_WARM, ROLE_COLD, ROLE_PARTNER };

struct belief {
    const char *name;
    void (*run)(void);
    enum role role;
};

void belief_add(struct belief belief);

#define BELIEF(name, role)                                    \
    static void name(void);                                   \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        belief_add((struct belief){#name, name, role});       \
    }                                                         \
    static void name(void)
#define TEST(name) BELIEF(name, ROLE_WARM)
/* Starts before cuInit. */
#define COLD(name) BELIEF(name, ROLE_COLD)
/* The other process of a test. Its socket to the test is PARTNER_SOCKET. */
#define PARTNER(name) BELIEF(name, ROLE_PARTNER)

#define OK(call) assert_int_equal(call, CUDA_SUCCESS)
#define FAILS(error, call) assert_int_equal(call, CUDA_ERROR_##error)

/* Skips the test, aloud, unless the condition holds. */
void need(bool condition, const char *what);

enum { PARTNER_SOCKET = 100 };
struct partner {
    pid_t pid;
    int socket;
};
struct partner partner_start(const char *name);
/* Fails the test if the partner failed. */
void partner_finish(struct partner partner);
/* One message, with a descriptor unless `file` is -1. hear() returns the descriptor, or -1. */
void tell(int socket, const void *message, size_t size, int file);
int hear(int socket, void *message, size_t size);

/* The rest are shorthands that fail the test on any error. */
CUcontext use_device(CUdevice device);
/* Skips the test unless there is one, with peer access both ways. Leaves device 0 current. */
CUcontext second_device(void);
int attribute(CUdevice_attribute which);
void need_driver(int version);
/* The form of a function for one version, since a driver of an older one does not export it. */
void *resolve(const char *name, int version, cuuint64_t flags);
CUresult on_another_thread(CUresult (*call)(void *argument), void *argument);

CUdeviceptr allocate(size_t size);
CUdeviceptr allocate_on(CUstream stream, size_t size);
CUstream new_stream(unsigned flags);
CUevent new_event(void);
/* These use the legacy stream, and wait for it. */
uint32_t word_at(CUdeviceptr address);
void set_word(CUdeviceptr address, uint32_t value);
/* Launches a kernel that sets one word after a delay long enough to see it pending. */
void set_word_slowly(CUstream stream, CUdeviceptr address, uint32_t value);
size_t free_memory(void);

CUmemAllocationProp chunk_properties(void);
size_t granularity(void);
CUmemGenericAllocationHandle new_chunk(size_t size);
CUdeviceptr reserve(size_t size);
CUresult grant(CUdeviceptr start, size_t size, CUdevice device);
/* Maps a chunk of one granule, with access for the current device. */
void map_at(CUdeviceptr start, CUmemGenericAllocationHandle chunk);
/* A reservation, fully mapped with released chunks of one granule each. */
CUdeviceptr mapped(size_t granules);

#endif
