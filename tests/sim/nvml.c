/* The stand-in libnvidia-ml.so.1: a read-only view of the machine's ledger.
 *
 * It numbers the cards as GPUSIM_DEVICES lists them, whatever CUDA_VISIBLE_DEVICES says. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine/card.h"
#include "machine/ledger.h"
#include "machine/settings.h"

/* Above the kernel's largest pid, so that a "host" pid never names a process that we can see. */
#define HOST_PID_OFFSET (1U << 22)

#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target)))

/* Declares `card`, or returns the error. */
#define NEED_CARD(device, output)                        \
    int card = card_of(device);                          \
    nvmlReturn_t refusal = check(card >= 0 && (output)); \
    if (refusal)                                         \
    return refusal

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;
static char handles[MAX_CARDS]; /* a card's handle is the address of its byte */

static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void load(void)
{
    settings_load();
    pthread_atfork(NULL, NULL, reset_lock);
}

static int card_of(nvmlDevice_t device)
{
    uintptr_t card = (uintptr_t)device - (uintptr_t)handles;
    return card < (uintptr_t)settings.cards ? (int)card : -1;
}

/* Adds `change` to the count of initialisations. False if the library is not usable. */
static bool use(int change)
{
    pthread_mutex_lock(&lock);
    bool usable = (users || change > 0) && ledger_open();
    users += usable ? change : 0;
    pthread_mutex_unlock(&lock);
    return usable;
}

static nvmlReturn_t check(bool arguments_valid)
{
    if (!use(0))
        return NVML_ERROR_UNINITIALIZED;
    return arguments_valid ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t give_text(char *out, unsigned room, const char *text)
{
    if (strlen(text) >= room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(out, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

static nvmlReturn_t give_handle(nvmlDevice_t *device, bool key_valid, int card)
{
    nvmlReturn_t result = check(device && key_valid);
    if (result || card < 0)
        return result ? result : NVML_ERROR_NOT_FOUND;
    *device = (nvmlDevice_t)&handles[card];
    return NVML_SUCCESS;
}

static nvmlReturn_t give_number(nvmlDevice_t device, unsigned *out, unsigned number)
{
    NEED_CARD(device, out);
    *out = number;
    return NVML_SUCCESS;
}

static nvmlReturn_t unsupported(nvmlDevice_t device, const void *out)
{
    NEED_CARD(device, out);
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlInit_v2(void)
{
    return use(1) ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return nvmlInit_v2();
}

nvmlReturn_t nvmlShutdown(void)
{
    return use(-1) ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
    };
    return result < sizeof texts / sizeof *texts && texts[result] ? texts[result] : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = settings.driver;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room)
{
    nvmlReturn_t result = check(version);
    return result ? result : give_text(version, room, "580.00.00");
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    return give_number((nvmlDevice_t)handles, count, settings.cards);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    return give_handle(device, index < (unsigned)settings.cards, (int)index);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    bool whole = uuid && strlen(uuid) == CARD_UUID_TEXT - 1;
    return give_handle(device, uuid, whole ? card_by_uuid(uuid) : -1);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device)
{
    return give_handle(device, id, id ? card_by_pci_id(id) : -1);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    return give_number(device, index, card_of(device));
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room)
{
    NEED_CARD(device, name);
    return give_text(name, room, CARD_NAME);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room)
{
    char text[CARD_UUID_TEXT];
    NEED_CARD(device, uuid);
    card_uuid_text(card, text);
    return give_text(uuid, room, text);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    NEED_CARD(device, pci);
    *pci = (nvmlPciInfo_t){.bus = card_pci_bus(card)};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", (uint8_t)pci->bus);
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", (uint8_t)pci->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    NEED_CARD(device, major && minor);
    *major = 9;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    NEED_CARD(device, memory);
    memory->total = settings.card_bytes[card];
    memory->used = ledger_used(card);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    NEED_CARD(device, memory);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    uint64_t total = settings.card_bytes[card], used = ledger_used(card);
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, .total = total, .used = used, .free = total - used};
    return NVML_SUCCESS;
}

/* The first form of a process's record is a prefix of the later one, so `size` tells them apart. */
static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *count, void *out, size_t size)
{
    NEED_CARD(device, count && (out || !*count));
    unsigned room = *count;
    struct tenant *tenants = calloc(room + 1UL, sizeof *tenants);
    if (!tenants)
        return NVML_ERROR_MEMORY;
    *count = settings.nvml == NVML_NO_PROCESSES ? 0 : ledger_tenants(card, tenants, room);
    for (unsigned i = 0; i < *count && i < room; i++) {
        unsigned pid = tenants[i].pid + (settings.nvml == NVML_HOST_PIDS ? HOST_PID_OFFSET : 0);
        nvmlProcessInfo_t process = {pid, tenants[i].bytes, ~0U, ~0U};
        memcpy((char *)out + i * size, &process, size);
    }
    free(tenants);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes)
{
    return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes)
{
    return list_processes(device, count, processes, sizeof *processes);
}

/* The sensors read as an idle card's. */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
    NEED_CARD(device, rates);
    *rates = (nvmlUtilization_t){0};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    return give_number(device, milliwatts, 70000);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius)
{
    return give_number(device, sensor == NVML_TEMPERATURE_GPU ? celsius : NULL, 30);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz)
{
    return give_number(device, mhz, clock == NVML_CLOCK_MEM ? 2619 : 345);
}

/* Time is not modelled, so there is never a sample. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since)
{
    (void)samples, (void)since;
    return give_number(device, count, 0) ?: NVML_ERROR_NOT_FOUND;
}

/* PyTorch insists on finding these. The cards have no NVLink and no fabric. */
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type)
{
    return unsupported(device, link < NVML_NVLINK_MAX_LINKS ? type : NULL);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    return unsupported(device, link < NVML_NVLINK_MAX_LINKS ? pci : NULL);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric)
{
    return unsupported(device, fabric);
}

ALIAS(nvmlInit, nvmlInit_v2);
ALIAS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2);
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2);
ALIAS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3);
