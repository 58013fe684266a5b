"""Real PyTorch under the cap: each allocator, each mode, and the way from a kill to its cause."""

import pytest
from harness import REAL_GPU, ROOT, TORCH_PYTHON, job, simulated

from driver import *

TRAIN = [TORCH_PYTHON, ROOT / "examples/train.py"]
ALLOCATORS = {
    "default": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    "full": {"GPUCAP_MODE": "full"},
}
HELPERS = {"PYTHONPATH": ROOT / "tests/torch"}


def in_torch(function, *arguments):
    return job(function, *arguments, python=TORCH_PYTHON)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_model_hits_its_cap_is_killed_and_is_explained(machine, allocator):
    # With -i, Python stays after the traceback, as a hung job or a notebook would.
    command = [TORCH_PYTHON, "-i", TRAIN[1]]
    with machine.start(*command, GPUCAP_LIMIT="4G", **ALLOCATORS[allocator]) as child:
        error = next((line for line in child.stderr if line.startswith("torch.")), "")
        child.kill()
    assert error.startswith("torch.OutOfMemoryError")
    report = machine.report()
    [process] = report["processes"]
    [device] = process["devices"]
    assert (report["verdict"]["cause"], process["ending"]) == ("too-big", "killed")
    assert 2 * GIB < device["live"] <= device["peak_reserved"] <= device["limit"] == 4 * GIB
    assert sum(site["bytes"] for site in device["sites"]) == device["live"]
    assert any(frame["file"].endswith("train.py") for frame in device["sites"][0]["stack"])
    assert "train.py:" in machine.tool("report").stdout


def fill_and_empty(backend):
    import torch

    outsider, tensors = bare_process(), []
    torch.ones(1, device="cuda")
    torch.cuda.empty_cache()
    used, free = outsider("nvml_memory()[2]"), torch.cuda.mem_get_info()[0]
    assert torch.cuda.get_allocator_backend() == backend
    assert torch.cuda.get_device_properties(0).total_memory == 2 * GIB
    for size in (100 * MIB, 3 * MIB):
        try:
            while True:
                tensors.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            assert outsider("nvml_memory()[2]") <= 2 * GIB
    live = sum(tensor.numel() for tensor in tensors)
    assert free - 64 * MIB < live <= torch.cuda.memory_allocated() <= torch.cuda.memory_reserved()
    assert torch.cuda.memory_reserved() <= free and torch.cuda.memory_allocated() < live * 1.05
    tensors.clear()
    assert torch.cuda.memory_allocated() == 0 and torch.cuda.max_memory_allocated() >= live
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), outsider("nvml_memory()[2]")) == (0, used)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_cap_holds_and_empty_cache_hands_the_card_back(machine, allocator):
    backend = "cudaMallocAsync" if allocator in ("async", "full") else "native"
    machine.run(*in_torch(fill_and_empty, backend), GPUCAP_LIMIT="2G", **ALLOCATORS[allocator])


def print_backend():
    import torch

    print(torch.cuda.get_allocator_backend())


@pytest.mark.parametrize(
    "name, value, backend",
    [
        ("PYTORCH_ALLOC_CONF", "backend:native", "native"),
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:native", "native"),
        ("PYTORCH_ALLOC_CONF", "pinned_num_register_threads:2", "cudaMallocAsync"),
    ],
)
def test_full_mode_leaves_the_users_choice_of_backend(machine, name, value, backend):
    done = machine.run(*in_torch(print_backend), GPUCAP_MODE="full", **{name: value})
    assert done.stdout == f"{backend}\n"


@simulated
@pytest.mark.parametrize("mode", ["cache", "full"])
def test_pytorchs_features_behave_as_without_gpucap(machine, mode):
    scenarios = ["llama", "resnet-autocast", "streams", "two_devices", "graph"]
    command = [TORCH_PYTHON, ROOT / "tests/sim/runtime/torch_scenarios.py", *scenarios]
    command += ["sharing"] * (mode == "cache")
    common = {"GPUSIM_DEVICES": "2G,1G", **HELPERS}
    ours = machine.run(*command, GPUCAP_MODE=mode, **common).stdout
    assert "traceback" not in ours
    if mode == "cache":
        assert ours == machine.run(*command, preload=False, **common).stdout


@pytest.mark.skipif(not REAL_GPU, reason="on the simulator, the test above covers it")
def test_a_tensor_is_sent_to_another_process(machine):
    command = [TORCH_PYTHON, ROOT / "tests/sim/runtime/torch_scenarios.py", "sharing"]
    ours = machine.run(*command, GPUCAP_MODE="cache", **HELPERS).stdout
    assert (
        "traceback" not in ours and ours == machine.run(*command, preload=False, **HELPERS).stdout
    )


def train_on_varying_lengths():
    import models
    import torch

    with torch.device("cuda"):
        model = models.bert(512, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    for length in range(200, 1024, 77):
        models.train_step(model, optimizer, models.tokens(16, length))


@simulated
def test_pytorchs_segments_fit_the_card_that_they_need_without_us(machine):
    command = in_torch(train_on_varying_lengths)
    peak = machine.stats(*command, preload=False, GPUSIM_DEVICES="5G", **HELPERS)["peak_bytes"]
    machine.run(*command, GPUSIM_DEVICES=f"{peak // MIB + 9}M", GPUCAP_MODE="cache", **HELPERS)


def test_a_server_and_a_trainer_share_a_card_only_with_limits(machine):
    command = [TORCH_PYTHON, ROOT / "examples/shared_card.py"]
    assert "OutOfMemoryError" in machine.run(*command, status=1).stderr
    assert machine.report()["verdict"]["cause"] == "neighbour"
    assert "trainer: finished" in machine.run(*command, "--limits", "50%", "45%").stdout
