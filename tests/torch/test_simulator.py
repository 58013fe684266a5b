"""Real PyTorch on the simulated GPU, without gpucap.

Importing PyTorch takes seconds, so one process for each allocator goes through all the scenarios,
and the tests judge what it reports.
"""

import json

import pytest
from harness import GIB, MIB, ROOT, TORCH_PYTHON, Machine, simulated

pytestmark = simulated

ALLOCATORS = {
    "default": None,
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}
FAMILIES = ["gpt2", "llama", "bert", "resnet"]
TRAINING = [family + precision for family in FAMILIES for precision in ["", "-autocast"]]
SCENARIOS = ["devices", "cache", "out_of_memory", "attention", "streams", "two_devices", "graph"]
VALUES = [1.0, 2.0, 3.0]


@pytest.fixture(scope="module", params=ALLOCATORS)
def allocator(request):
    return request.param


@pytest.fixture(scope="module")
def saw(allocator, tmp_path_factory):
    done = Machine(tmp_path_factory.mktemp(allocator)).run(
        TORCH_PYTHON,
        ROOT / "tests/sim/runtime/torch_scenarios.py",
        *TRAINING,
        *SCENARIOS,
        *["sharing"] * (allocator != "async"),
        preload=False,
        timeout=600,
        GPUSIM_DEVICES="2G,1G",
        PYTHONPATH=ROOT / "tests/torch",
        PYTORCH_CUDA_ALLOC_CONF=ALLOCATORS[allocator],
    )
    reports = json.loads(done.stdout)

    def result(scenario):
        assert "saw" in reports[scenario], reports[scenario]["traceback"]
        return reports[scenario]["saw"]

    return result


def test_the_chosen_allocator_is_in_use(saw, allocator):
    assert saw("devices")["backend"] == ("cudaMallocAsync" if allocator == "async" else "native")
    assert saw("cache")["expandable"] == (allocator == "expandable")


def test_devices_have_their_sizes(saw):
    assert saw("devices")["properties"] == saw("devices")["totals"] == [2 * GIB, GIB]


def test_freed_memory_is_cached_until_emptied(saw):
    cache = saw("cache")
    assert cache["live"] == cache["cached"] == pytest.approx(320 * MIB, abs=32 * MIB)
    assert cache["emptied"] == 0


def test_a_full_card_raises_out_of_memory_and_recovers(saw):
    failure = saw("out_of_memory")
    assert "100.00 MiB" in failure["message"]
    assert failure["left"] < 140 * MIB
    assert failure["afterwards"] == VALUES


@pytest.mark.parametrize("job", TRAINING)
def test_training_holds_weights_and_two_moments(saw, job):
    assert saw(job)["allocated"] >= 3 * saw(job)["weights"] > 0


def test_every_attention_backend_runs(saw):
    assert list(saw("attention").values()) == [[2, 4, 128, 64]] * 4


def test_an_event_orders_a_side_stream(saw):
    assert saw("streams") == {"values": VALUES, "done": True}


def test_a_tensor_moves_between_devices(saw):
    assert saw("two_devices") == {"device": 1, "values": VALUES}


def test_a_graph_runs_only_when_replayed(saw):
    assert saw("graph") == {"captured": [9.0] * 3, "replayed": VALUES}


def test_another_process_writes_to_a_shared_tensor(saw, allocator):
    if allocator == "async":
        pytest.skip("PyTorch cannot share tensors from this allocator")
    if "pidfd" in saw("sharing")["refusal"]:
        pytest.skip("PyTorch shares expandable segments by pidfd_getfd, which this system refuses")
    assert saw("sharing") == {"refusal": "", "values": VALUES[::-1]}
