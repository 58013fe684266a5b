"""Real PyTorch's tensors, failures and backward threads, as the trace keeps them."""

import json

import pytest
from harness import GIB, MIB, TORCH_PYTHON, Machine, simulated
from recorded import BY_CARD, BY_FRAMEWORK, BY_LIMIT, place, places, script, show

pytestmark = simulated

JOB = """
    import json, os, torch
    def refuse(device, size):
        try:
            torch.empty(size, dtype=torch.uint8, device=device)
        except torch.OutOfMemoryError:
            pass
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, grad: grad * 2)
    plain = torch.empty(3 << 18, device="cuda", requires_grad=True)
    custom = torch.empty(5 << 18, device="cuda", requires_grad=True)
    loss = (plain * 3).sum() + Twice.apply(custom).sum()
    loss.backward()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU],
                                profile_memory=True) as profile:
        seen = torch.empty(1 << 16, dtype=torch.uint8, device="cuda")
        refuse(1, 3 << 30)
    refuse(2, 3 << 30)
    refuse(3, 5 << 30)
    torch.cuda.set_per_process_memory_fraction(0.25, 3)
    refuse(3, 2 << 30)
    if not os.fork():
        del seen
        os._exit(0)
    events = profile.profiler.kineto_results.events()
    print(json.dumps({
        "child": os.wait()[1],
        "allocated": torch.cuda.memory_allocated(0),
        "reserved": torch.cuda.memory_reserved(0),
        "profiled": [[event.name(), event.nbytes()] for event in events],
    }), flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module", params=[None, "expandable_segments:True"])
def job(request, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("tensors"))
    done = machine.run(
        *script(machine, JOB, TORCH_PYTHON),
        GPUSIM_DEVICES="4G,4G,2G,4G",
        GPUCAP_LIMIT="1=2G",
        PYTORCH_CUDA_ALLOC_CONF=request.param,
    )
    return json.loads(done.stdout), show(machine)["devices"]


def tensors(device):
    return [block for block in device["blocks"] if block["kind"] == "tensor"]


def test_the_totals_are_pytorchs_own(job):
    said, devices = job
    assert sum(block["size"] for block in tensors(devices[0])) == said["allocated"]
    assert devices[0]["framework"] == said["reserved"]
    assert said["child"] == 0


def test_tensors_and_gradients_have_their_lines(job):
    device = job[1][0]
    large = {
        (block["size"], block["stack"]["backward"]): block["stack"]
        for block in tensors(device)
        if block["size"] > MIB
    }
    assert {key: place(stack["blame"]) for key, stack in large.items()} == {
        (3 * MIB, False): ("<module>", "job.py", 10),
        (5 * MIB, False): ("<module>", "job.py", 11),
        (3 * MIB, True): ("<module>", "job.py", 13),
        (5 * MIB, True): ("<lambda>", "job.py", 9),
    }
    assert places(large[5 * MIB, True])[-1] == ("<module>", "job.py", 13)


def test_segments_are_known_for_pytorchs(job):
    segments = [b["stack"] for b in job[1][0]["blocks"] if b["kind"] in ("plain", "virtual")]
    assert segments and all(stack["segment"] for stack in segments)
    assert any("CUDACachingAllocator" in frame["function"] for frame in segments[0]["frames"])


def test_a_failure_says_who_refused(job):
    failures = [device["failure"] for device in job[1][1:]]
    assert [(f["kind"], f["size"], f["refuser"]) for f in failures] == [
        ("tensor", 3 * GIB, BY_LIMIT),
        ("tensor", 3 * GIB, BY_CARD),
        ("tensor", 2 * GIB, BY_FRAMEWORK),  # just after a refusal by the card
    ]
    assert {place(f["stack"]["blame"]) for f in failures} == {("refuse", "job.py", 4)}


def test_the_profiler_still_hears_of_memory(job):
    profiled = job[0]["profiled"]
    assert ["[memory]", 1 << 16] in profiled
    assert "[OutOfMemory]" in [name for name, _ in profiled]


def test_the_profiler_works_in_a_process_that_never_starts_cuda(machine):
    source = """
        import torch
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU],
                                    profile_memory=True) as profile:
            kept = torch.empty(12345, dtype=torch.uint8)
        print(max(event.cpu_memory_usage for event in profile.events()))
    """
    done = machine.run(*script(machine, source, TORCH_PYTHON), CUDA_VISIBLE_DEVICES="")
    assert done.stdout == "12345\n"
    assert not list(machine.traces.glob("*"))
