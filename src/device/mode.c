#include "device/mode.h"

#include "base/log.h"
#include "device/device.h"
#include "driver/cards.h"
#include "trace/file.h"

#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool chosen;
static char distrust[160]; /* empty while we know every entry point that was asked for */

static void record(int device, enum mode mode, const char *reason)
{
    trace_note_text(NOTE_MODE, &(struct trace_mode){device, mode}, sizeof(struct trace_mode),
                    reason);
    log_debug("%s mode: %s", mode_name(mode), reason);
}

/* A live block cannot be made native again, so `auto` serves only where nothing else can see it. */
static const char *why_not_auto(void)
{
    const char *reason = cards_why_not_alone(process.device_count);
    if (!reason && driver.interposed)
        reason = "another library also intercepts the driver's memory calls";
    return reason;
}

static void warn_of_distrust(void)
{
    log_warn("%s; serving no new blocks, and calls to it are not counted", distrust);
}

void mode_choose(void)
{
    enum mode mode = process.options.mode;
    const char *reason = "GPUCAP_MODE chose it";
    pthread_mutex_lock(&lock);
    if (mode == MODE_AUTO) {
        reason = why_not_auto();
        mode = reason ? MODE_WATCH : MODE_CACHE;
        reason = reason ? reason : "the machine has one GPU and no RDMA device";
    }
    if (mode != MODE_WATCH && !driver.cuCtxGetId) {
        mode = MODE_WATCH;
        reason = "the driver is older than CUDA 12";
    }
    if (*distrust) {
        mode = MODE_WATCH;
        reason = distrust;
        warn_of_distrust();
    }
    process.mode = mode;
    chosen = true;
    record(-1, mode, reason);
    pthread_mutex_unlock(&lock);
}

void mode_distrust(const char *name, int version)
{
    pthread_mutex_lock(&lock);
    if (!*distrust) {
        snprintf(distrust, sizeof(distrust),
                 "the driver's %s for CUDA %d.%d is a form that gpucap does not know", name,
                 version / 1000, version % 1000 / 10);
        if (chosen) {
            STORE(process.mode, MODE_WATCH);
            record(-1, MODE_WATCH, distrust);
            warn_of_distrust();
        }
    }
    pthread_mutex_unlock(&lock);
}

void mode_step_down(int device, const char *reason)
{
    STORE(process.devices[device].forwards, true);
    record(device, MODE_WATCH, reason);
    if (process.options.mode != MODE_AUTO)
        log_warn("device %d is in watch mode: %s", device, reason);
}
