/* Peer access, which the driver extends to its own memory but not to our chunks. */
#pragma once

#include "device/device.h"

CUresult peers_enable(CUcontext peer, unsigned flags);
CUresult peers_disable(CUcontext peer);

/* Whether `user` has been given access to the memory of `owner`. */
bool peers_include(struct context *owner, const struct context *user);

/* After a context has died: withdraws the access that only it needed. */
void peers_review(void);
