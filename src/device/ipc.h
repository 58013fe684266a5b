/*
 * Legacy IPC for blocks of our heap, which the driver refuses. The handle names the exporter's
 * socket and the block. The importer connects, and if both are the same user and the block was
 * exported and still lives, receives a descriptor for each of its chunks and maps them.
 */
#pragma once

#include "device/pointers.h"

#include <sys/socket.h>
#include <sys/un.h>

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr address);

/* Whether the handle is one of gpucap's, so for ipc_open and not the driver. */
bool ipc_is_ours(const CUipcMemHandle *handle);
CUresult ipc_open(CUdeviceptr *address, const CUipcMemHandle *handle, unsigned flags);
CUresult ipc_close(CUdeviceptr address);

/* Whether this process has imported anything. */
bool ipc_any(void);

/* As pointers_find, among the imported blocks. */
enum whose ipc_find(uint64_t address, struct view *view, uint8_t set, uint8_t clear);

/* Opens what the context has imported to the devices that it grants. The caller has `grow`. */
void ipc_grant(const struct context *context);

/* Unmaps what a dead context had imported. */
void ipc_bury(const struct context *context);

/* Unmaps what was closed while a capture kept us from waiting. */
void ipc_after_capture(void);

void ipc_after_fork(void);

/* Between the two sides. */

#define IPC_MAGIC "gpucap\x01"

struct ipc_handle {
    char magic[8];
    uint64_t token; /* random; names the exporter's socket */
    uint64_t address, size, serial;
    uint64_t page;
    uint8_t uuid[UUID_BYTES];
};

_Static_assert(sizeof(struct ipc_handle) == sizeof(CUipcMemHandle), "fills the driver's handle");

enum { IPC_BATCH = 64 };

/* One message of the reply, with a descriptor for each size. An empty one is a refusal. */
struct ipc_batch {
    uint32_t count;
    uint64_t sizes[IPC_BATCH];
};

union ipc_descriptors {
    struct cmsghdr header;
    char space[CMSG_SPACE(IPC_BATCH * sizeof(int))];
};

/* This process's token, or 0 if it has exported nothing. */
uint64_t ipc_token(void);

/* The abstract address, which needs no file and vanishes with its process. Returns its length. */
socklen_t ipc_socket_name(uint64_t token, struct sockaddr_un *name);

/* Checks that the other end is this user, and bounds how long it may keep us waiting. */
bool ipc_greet(int connection, int seconds);
