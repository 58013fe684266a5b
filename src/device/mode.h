/* Which allocations our heap serves: chosen once, and afterwards only stepped down. */
#pragma once

#include "base/basics.h"

/* Sets process.mode, and records it with the reason. */
void mode_choose(void);

/* The driver handed out a form of `name` that we cannot hook, so our heap is no longer safe. */
void mode_distrust(const char *name, int version);

/* One device's heap cannot work. */
void mode_step_down(int device, const char *reason);
