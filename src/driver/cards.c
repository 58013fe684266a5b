#include "driver/cards.h"

#include "base/text.h"
#include "driver/symbols.h"

#include <dirent.h>
#include <dlfcn.h>
#include <nvml.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* clang-format off */
#define NVML_CALLS(X) \
    X(nvmlInitWithFlags) X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByIndex_v2) \
    X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetUUID) X(nvmlDeviceGetName) \
    X(nvmlDeviceGetMemoryInfo_v2) X(nvmlDeviceGetComputeRunningProcesses_v3)
/* clang-format on */

static struct {
#define X(name) __typeof__(name) *name;
    NVML_CALLS(X)
#undef X
    bool ready;
} nvml;

static void load(void)
{
    void *library = dlopen(NVML_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    bool whole = library;
#define X(name) whole = whole && (nvml.name = (__typeof__(name) *)symbols_own(library, #name));
    NVML_CALLS(X)
#undef X
    dlerror();
    nvml.ready = whole && nvml.nvmlInitWithFlags(0) == NVML_SUCCESS;
}

static bool ready(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return nvml.ready;
}

unsigned cards_count(void)
{
    unsigned count;
    return ready() && !nvml.nvmlDeviceGetCount_v2(&count) ? count : 0;
}

static bool parse_uuid(const char *text, uint8_t uuid[UUID_BYTES])
{
    text += strnlen(text, strlen("GPU-"));
    for (int i = 0; i < UUID_BYTES; i++, text += 2) {
        text += *text == '-';
        if (strspn(text, "0123456789abcdefABCDEF") < 2)
            return false;
        uuid[i] = (uint8_t)strtoul((char[]){text[0], text[1], 0}, NULL, 16);
    }
    return true;
}

bool cards_by_handle(void *handle, struct card *card)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    if (!ready() || nvml.nvmlDeviceGetUUID(handle, uuid, sizeof(uuid)) ||
        nvml.nvmlDeviceGetName(handle, card->name, sizeof(card->name)) ||
        nvml.nvmlDeviceGetMemoryInfo_v2(handle, &memory))
        return false;
    card->total = memory.total - memory.reserved;
    card->free = memory.free;
    return parse_uuid(uuid, card->uuid);
}

bool cards_by_index(unsigned index, struct card *card)
{
    nvmlDevice_t handle;
    return ready() && !nvml.nvmlDeviceGetHandleByIndex_v2(index, &handle) &&
           cards_by_handle(handle, card);
}

static bool find(const uint8_t uuid[UUID_BYTES], nvmlDevice_t *handle)
{
    return ready() && !nvml.nvmlDeviceGetHandleByUUID(text_uuid(uuid).text, handle);
}

bool cards_by_uuid(const uint8_t uuid[UUID_BYTES], struct card *card)
{
    nvmlDevice_t handle;
    return find(uuid, &handle) && cards_by_handle(handle, card);
}

int cards_users(const uint8_t uuid[UUID_BYTES], struct card_user users[MAX_CARD_USERS])
{
    nvmlDevice_t handle;
    nvmlProcessInfo_t listed[MAX_CARD_USERS];
    unsigned count = MAX_CARD_USERS;
    if (!find(uuid, &handle) ||
        nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, &count, listed))
        return -1;
    for (unsigned i = 0; i < count; i++) {
        bool known = listed[i].usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
        users[i] = (struct card_user){listed[i].pid, known, known ? listed[i].usedGpuMemory : 0};
    }
    return (int)count;
}

/* NVML's order is the bus's. CUDA puts the fastest first, which among equals is the same. */
static int place_in_cuda_order(const uint8_t uuid[UUID_BYTES])
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && !strcmp(order, "PCI_BUS_ID");
    struct card first, card;
    int place = CARD_HIDDEN;
    for (unsigned index = 0; index < cards_count() && cards_by_index(index, &card); index++) {
        if (!index)
            first = card;
        if (!by_bus && (strcmp(card.name, first.name) != 0 || card.total != first.total))
            return CARD_AMBIGUOUS;
        if (!memcmp(card.uuid, uuid, UUID_BYTES))
            place = (int)index;
    }
    return place;
}

int cards_cuda_number(const uint8_t uuid[UUID_BYTES])
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int place = place_in_cuda_order(uuid);
    if (!visible)
        return place;
    struct slice rest = slice_of(visible);
    for (int number = 0; rest.start; number++) {
        struct slice item = slice_split(&rest, ',');
        size_t length = slice_length(item), stem = strlen("GPU-");
        bool numeric = length && strspn(item.start, "0123456789") >= length;
        if (numeric && place == CARD_AMBIGUOUS)
            return CARD_AMBIGUOUS;
        if (!numeric && length <= stem)
            break; /* CUDA stops at the first entry that it cannot read */
        if (numeric ? strtol(item.start, NULL, 10) == place
                    : !strncasecmp(item.start + stem, text_uuid(uuid).text + stem, length - stem))
            return number;
    }
    return CARD_HIDDEN;
}

static bool has_rdma(void)
{
    bool found = !access("/dev/gdrdrv", F_OK) || !access("/dev/nvidia-fs0", F_OK);
    DIR *folder = opendir("/sys/class/infiniband");
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        found |= *entry->d_name != '.';
    if (folder)
        closedir(folder);
    return found;
}

const char *cards_why_not_alone(int cuda_devices)
{
    if (cuda_devices > 1 || cards_count() > 1)
        return "the machine has more than one GPU";
    return has_rdma() ? "the machine has an RDMA or GPUDirect device" : NULL;
}
