/*
 * The heap's other way of laying chunks, for stream-ordered blocks. Blocks of every size are packed
 * in 512-byte units over small fixed chunks, which are mapped where a block needs them. Rounding
 * to pages would waste more, and a chunk freed on a stream is usually still busy, so cannot be cut.
 *
 * A freed block belongs to its stream, which may reuse it at once. Other streams get it, and its
 * chunks can be unmapped, only once the caller has said that the stream's work is done. Streams
 * are numbered from 1 by the caller.
 *
 * Locking is as in heap.h, whose heap_destroy, heap_block_before and chunk calls apply here too.
 */
#pragma once

#include "heap/heap.h"

enum { PACKED_STREAMS = 256 };

/* `card` is the size of the device. Returns NULL if out of memory. */
struct heap *packed_create(const struct heap_ops *ops, void *owner, uint64_t page, uint64_t card);

/* As heap_take. */
bool packed_take(struct heap *heap, uint64_t size, uint8_t stream, struct heap_block *block);

/* Slow. As heap_alloc; after -ENOMEM there may still be chunks that pending work holds. */
int packed_alloc(struct heap *heap, uint64_t size, uint8_t stream, struct heap_block *block);

/* Frees a block on a stream, or if that is 0, on the one that allocated it. */
void packed_free(struct heap *heap, uint32_t id, uint8_t stream);

/* Call before waiting for a stream. Returns a ticket for its frees so far, or 0 if all are done. */
uint64_t packed_seal(struct heap *heap, uint8_t stream);

/* The work queued before that ticket was issued is done. */
void packed_done(struct heap *heap, uint8_t stream, uint64_t ticket);

/* Stream `to` has been made to wait for the work before `from`'s ticket, so gets those blocks. */
void packed_adopt(struct heap *heap, uint8_t from, uint64_t ticket, uint8_t to);

/* Slow. Unmaps idle chunks until at most `keep` bytes are mapped. */
void packed_trim(struct heap *heap, uint64_t keep);

uint64_t packed_mapped(const struct heap *heap);

/* In live blocks, as rounded. */
uint64_t packed_used(const struct heap *heap);
