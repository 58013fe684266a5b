"""Blocks of our heap are shared between processes as the driver's are."""

import pytest
from harness import job, simulated

from driver import *

SETTINGS = [{"preload": False}, {"GPUCAP_MODE": "watch"}, {"GPUCAP_MODE": "cache"}]
CACHE = SETTINGS[2]


def share():
    start()
    for block in [alloc(2 * MIB) for _ in range(20)]:
        free(block)
    alloc(512)
    other = Process()
    other("start()")
    for size in (1000, 37 * MIB):
        block = alloc(size)
        write(block + size - 4, 11)
        handle = export(block)
        assert handle == export(block + 8) and open_handle(handle)[0] == INVALID_CONTEXT
        result, there = other(f"open_handle({handle})")
        assert result == 0 and other(f"open_handle({handle})") == (0, there)
        assert other(f"attribute(11, {there + 8}), attribute(12, {there})") == (
            (0, there),
            (0, size),
        )
        assert other(f"read({there + size - 4}), write({there}, 12)") == (11, None)
        assert read(block) == 12
        other(f"load_kernel()({there}, 13, new_stream())")
        closes = other(f"[code.cuIpcCloseMemHandle({there}) for _ in range(3)]")
        assert closes[:2] == [0, 0] and closes[2] and read(block) == 13
        free(block)
        assert export(alloc(size)) != handle and other(f"open_handle({handle})")[0]


@pytest.mark.parametrize("setting", SETTINGS, ids=["bare", "watch", "cache"])
def test_a_block_is_shared_between_processes(machine, setting):
    machine.run(*job(share), **setting)


def share_many_chunks():
    start()
    for _ in range(2):  # the second round earns the cache
        for block in [alloc(2 * MIB) for _ in range(200)]:
            free(block)
    block, descriptors = alloc(300 * MIB), len(os.listdir("/proc/self/fd"))
    write(block + 299 * MIB, 5)
    other = Process()
    assert other(f"start() and read(open_handle({export(block)})[1] + 299 * MIB)") == 5
    other.end()
    free(block)
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors + 2)


def test_a_block_on_many_chunks_is_shared_and_no_descriptor_stays_open(machine):
    machine.run(*job(share_many_chunks), **CACHE)


def keep_a_stale_import():
    start()
    block, other = alloc(8 * MIB), Process()
    write(block, 1)
    there = other(f"start() and open_handle({export(block)})[1]")
    free(block)
    write(alloc(8 * MIB), 2)
    assert other(f"read({there})") == 1


def test_an_importer_that_keeps_a_freed_block_never_sees_the_next(machine):
    machine.run(*job(keep_a_stale_import), **CACHE)


def ask_for_what_was_not_exported():
    start()
    shared, private = alloc(8 * MIB), alloc(8 * MIB)
    fields = words(*memoryview(export(shared)).cast("Q"))
    fields[2], fields[4] = private, fields[4] + 1
    assert Process()(f"start() and open_handle({bytes(fields)})")[0] == INVALID_VALUE


def test_only_an_exported_block_can_be_opened(machine):
    machine.run(*job(ask_for_what_was_not_exported), **CACHE)


def import_as_another_user():
    start()
    other = Process()
    other("start(), os.seteuid(65534)")
    assert other(f"open_handle({export(alloc(8 * MIB))})")[0] == INVALID_VALUE


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_cannot_import(machine):
    assert "another user" in machine.run(*job(import_as_another_user), **CACHE).stderr


def import_without_the_preload():
    start()
    assert bare_process()(f"start() and open_handle({export(alloc(8 * MIB))})")[0]


def test_a_process_without_gpucap_fails_loudly(machine):
    machine.run(*job(import_without_the_preload), **CACHE)


def import_on_another_device():
    start(1)
    block, other = alloc(8 * MIB), Process(CUDA_VISIBLE_DEVICES="1,0", GPUCAP_MODE="watch")
    write(block, 4)
    there = other(f"start(1) and open_handle({export(block)})[1]")
    assert other(f"attribute(9, {there}), stats(1)['live']") == ((0, 0), 0)
    other(f"load_kernel()({there}, 5, 0), cu.cuDevicePrimaryCtxReset_v2(1)")
    assert other(f"attribute(11, {there})")[0]


@simulated
def test_the_owner_is_known_by_uuid_and_an_import_dies_with_its_context(machine):
    machine.run(*job(import_on_another_device), GPUSIM_DEVICES="8G,8G", **CACHE)


def use_imports_from_a_peer():
    exporter = Process()
    handles = exporter("start(0) and [export(alloc(8 * MIB)) for _ in range(2)]")
    importer = start(0)
    blocks = [open_handle(handles[0])[1]]
    peer, slow_write, stream = start(1), load_kernel(), new_stream()
    cu.cuCtxEnablePeerAccess(importer, 0)
    cu.cuCtxSetCurrent(importer)
    blocks.append(open_handle(handles[1])[1])
    cu.cuCtxSetCurrent(peer)
    for block in blocks:
        slow_write(block, 9, stream)
    cu.cuStreamSynchronize(stream)
    assert [read(block) for block in blocks] == [9, 9]
    slow_write(blocks[0], 1, stream)
    cu.cuCtxSetCurrent(importer)
    cu.cuIpcCloseMemHandle(blocks[0])
    cu.cuStreamSynchronize(stream)


@pytest.mark.parametrize("mode", ["watch", "cache"])
def test_peer_access_covers_past_and_future_imports_and_close_waits_for_it(machine, mode):
    machine.run(*job(use_imports_from_a_peer), GPUCAP_MODE=mode, GPUSIM_DEVICES="8G,8G")
