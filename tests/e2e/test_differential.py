"""Tests that do not depend on our having thought of the case."""

import itertools
import json

import pytest
from harness import REAL_GPU, job, simulated

from driver import *

MODES = {
    "watch": {"GPUCAP_MODE": "watch"},
    "cache": {"GPUCAP_MODE": "cache"},
    "full": {"GPUCAP_MODE": "full"},
    "defer": {"GPUCAP_MODE": "full", "GPUCAP_FREE": "defer"},
}


def run_randomly(seed):
    from random_program import Program

    Program(seed).run()


@pytest.mark.parametrize("seed", range(3 if REAL_GPU else 12))
def test_a_random_program_gives_the_same_codes_and_bytes_in_every_mode(machine, seed):
    devices = {} if REAL_GPU else {"GPUSIM_DEVICES": "16G,16G"}
    bare = machine.run(*job(run_randomly, seed), preload=False, **devices).stdout.splitlines()
    assert len(bare) > 300
    for name, mode in MODES.items():
        done = machine.run(*job(run_randomly, seed), GPUCAP_LIMIT="12G", **mode, **devices)
        assert (name, done.stdout.splitlines()) == (name, bare)


def press_on():
    """Does a bit of everything, putting up with any one failure, and then cleans up."""

    def made(function, *arguments):
        value = words(0)
        return value[0] if not function(value, *arguments) else made(function, *arguments)

    code.cuInit(0) and cu.cuInit(0)
    owner, peer = (made(code.cuDevicePrimaryCtxRetain, device) for device in (0, 1))
    cu.cuCtxSetCurrent(owner)
    streams = [made(code.cuStreamCreate, 1) for _ in range(2)]
    free(made(code.cuMemAlloc_v2, 24 * MIB))
    sizes = [512, 6 * MIB, 10 * MIB + 1]
    blocks = [made(code.cuMemAlloc_v2, size) for size in sizes]
    blocks += [made(code.cuMemAllocAsync, size, streams[0]) for size in sizes]
    cu.cuCtxSetCurrent(peer)
    code.cuCtxEnablePeerAccess(owner, 0) and cu.cuCtxEnablePeerAccess(owner, 0)
    cu.cuCtxSetCurrent(owner)
    code.cuIpcGetMemHandle(byref(Handle()), blocks[1])
    for word, block in enumerate(blocks):
        cu.cuMemsetD32Async(block, word, 1, streams[0])
    cu.cuMemFreeAsync(blocks.pop(), streams[0])
    blocks.append(made(code.cuMemAllocAsync, 40 * MIB, streams[1]))
    cu.cuCtxSynchronize()
    assert [read(block) for block in blocks[:5]] == list(range(5))
    for block in blocks:
        cu.cuMemFreeAsync(block, streams[1]) if block % 3 else free(block)
    cu.cuCtxSynchronize()
    free(made(code.cuMemAlloc_v2, memory()[0]))
    cu.cuCtxSynchronize()
    gpucap.gpucap_release_cache()
    figures = stats()
    assert (figures["live"], figures["held"]) == (0, figures["overhead"]), figures
    assert memory()[0] == 128 * MIB


@simulated
@pytest.mark.parametrize(
    "mode, error, granularity",
    [("watch", 2, "2M"), ("cache", 2, "4M"), ("cache", 999, "2M"), ("full", 2, "2M")]
    + [("defer", 999, "64K")],
)
def test_any_one_call_may_fail_and_nothing_leaks_or_stays_charged(
    machine, mode, error, granularity
):
    for n in itertools.count(1):
        stats = machine.stats(
            *job(press_on),
            GPUSIM_FAIL=f"*:{n}:{error}",
            GPUSIM_DEVICES="1G,1G",
            GPUSIM_CONTEXT=0,
            GPUSIM_GRANULARITY=granularity,
            GPUCAP_LIMIT="128M",
            GPUCAP_TRACE="64K",
            **MODES[mode],
        )
        assert stats["exit_bytes"] == 0, json.dumps(stats)
        if not stats["injected"]:
            break
    assert n > 10
