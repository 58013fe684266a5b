/* Peer access, which the driver extends to its own memory but not to our chunks. */
#pragma once

#include "device/device.h"

CUresult peers_enable(CUcontext peer, unsigned flags);
CUresult peers_disable(CUcontext peer);

/* After a context has died: withdraws the access that only it needed. */
void peers_review(void);
