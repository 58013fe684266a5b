"""What fits on the bare driver fits under gpucap, and the cache starves nobody."""

import pytest
import workloads
from harness import ROOT, job, simulated

from driver import *

pytestmark = simulated
PATTERNS = ["pin-large", "pin-odd", "pin-small", "splitting", "any-size", "tiny-blocks"]


@pytest.mark.parametrize("name", workloads.RECORDED + PATTERNS)
def test_a_job_fits_on_the_card_that_it_needs_without_us(machine, name):
    events = workloads.prepare(name, machine.folder).file
    replay = [sys.executable, ROOT / "bench/worker.py", "plain", events]
    card = machine.stats(*replay, preload=False, GPUSIM_CONTEXT=0)["peak_bytes"] + 8 * MIB
    machine.run(*replay, GPUSIM_DEVICES=f"{card // MIB}M", GPUSIM_CONTEXT=0, GPUCAP_MODE="cache")


def earn_and_lose_the_cache():
    start()
    outsider = bare_process()
    used = outsider("nvml_memory()[2]")
    free(alloc(GIB))
    assert outsider("nvml_memory()[2]") == used
    for _ in range(2):
        free(alloc(GIB))
    assert stats()["cached"] == GIB
    eventually(lambda: outsider("nvml_memory()[2]") <= used + 64 * MIB)
    eventually(lambda: len(os.listdir("/proc/self/task")) <= 2)


def test_the_cache_is_earned_by_asking_again_and_decays(machine):
    machine.run(*job(earn_and_lose_the_cache), GPUCAP_MODE="cache")


def crowd_the_card():
    start()
    for _ in range(3):
        free(alloc(400 * MIB))
    room = memory()[0]
    cu.cuMemRelease(out(cu.cuMemCreate, room, chunk_properties(), 0))
    for _ in range(3):
        free(alloc(400 * MIB))
    cu.cuCtxDestroy_v2(out(cu.cuCtxCreate_v2, 0, 0))
    start()
    for _ in range(3):
        free(alloc(room))
    new_stream(), load_kernel()
    assert bare_process()("nvml_memory()[1]") >= 60 * MIB


def test_the_cache_makes_way_for_the_drivers_own_needs(machine):
    machine.run(*job(crowd_the_card), GPUCAP_MODE="cache", GPUSIM_DEVICES="1G")
