"""Many threads, devices, blocks and calls."""

import pytest
from harness import MIB, PROGRAMS


def test_host_memory_stays_small_and_flat(machine):
    threads, devices, live, calls = 32, 8, 10**6, 10**8
    done = machine.run(
        *(PROGRAMS / "load", threads, devices, live, calls),
        GPUSIM_DEVICES=",".join(["8G"] * devices),
        GPUCAP_MODE="full",
        GPUCAP_TRACE="1M",
        GPUCAP_STACKS="off",
        timeout=600,
    )
    before, warm, end = map(int, done.stdout.split())
    assert end - warm < 4 * MIB
    assert end - before < 160 * live
    assert (
        sum(
            d["sites"][0]["blocks"] + d["sites"][1]["blocks"]
            for d in machine.report()["processes"][0]["devices"]
        )
        == live
    )


@pytest.mark.parametrize("free", ["wait", "defer"])
@pytest.mark.parametrize("mode", ["watch", "cache", "full"])
def test_threads_that_do_everything_at_once_keep_their_bytes_and_the_limit(machine, mode, free):
    settings = {"GPUCAP_MODE": mode, "GPUCAP_FREE": free, "GPUCAP_LIMIT": "200M"}
    card = {"GPUSIM_DEVICES": "1G,1G", "GPUSIM_CONTEXT": "8M"}
    stats = machine.stats(PROGRAMS / "tangle", 5000, **settings, **card)
    assert stats["machine_peak_bytes"] == 200 * MIB
