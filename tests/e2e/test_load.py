"""Many threads, devices, blocks and calls."""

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
