"""`fit` and the snapshot export, on real PyTorch jobs."""

import json
import pickle
import subprocess

import pytest
from harness import ROOT, TORCH_PYTHON, simulated
from snapshots import live_blocks, undo

pytestmark = simulated

TRAIN = TORCH_PYTHON, ROOT / "tests/torch/lengths.py"
READ = """
import pickle, sys
from torch.cuda import _memory_viz as viz
snapshot = pickle.load(open(sys.argv[1], "rb"))
print(viz.segsum(snapshot), viz.trace(snapshot))
for graph in viz.memory, viz.segments:
    print(graph(snapshot, format_flamegraph=str))
"""


def fit(machine):
    return json.loads(machine.tool("fit", "--json").stdout)["devices"][0]


@pytest.mark.parametrize("job", ["llama 4 512 512", "gpt2 30 32 700"], ids=["fixed", "varying"])
def test_a_job_passes_under_the_suggested_limits_and_not_under_much_less(machine, job):
    command = *TRAIN, *job.split()
    machine.run(*command)
    need = fit(machine)
    assert not need["lower_bound_only"]
    machine.run(*command, GPUCAP_LIMIT=need["suggested_limit"])
    machine.run(*command, GPUCAP_LIMIT=need["suggested_limit_full"], GPUCAP_MODE="full")
    assert need["suggested_limit_full"] < 1.05 * need["floor"]

    failed = machine.run(*command, GPUCAP_LIMIT=int(0.85 * need["suggested_limit"]), status=1)
    assert "OutOfMemoryError" in failed.stderr
    bound = fit(machine)
    assert bound["lower_bound_only"] and bound["floor"] < 1.01 * need["floor"]


@pytest.mark.parametrize("expandable", [False, True])
def test_pytorch_reads_our_snapshot(machine, expandable):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    machine.run(*TRAIN, "llama", 3, 256, 1024, status=1, GPUCAP_LIMIT="3G", **settings)
    device = machine.report()["processes"][0]["devices"][0]
    file = machine.folder / "snapshot.pickle"
    machine.tool("dump", "--format=torch", "-o", file, "--to", f"{device['failure']['time']:.9f}")
    snapshot = pickle.loads(file.read_bytes())
    assert sum(live_blocks(snapshot).values()) == device["live"]
    assert not undo(snapshot)

    read = subprocess.check_output([TORCH_PYTHON, "-c", READ, file], text=True)
    assert f"total_allocated: {device['live'] / 2**30:.1f}GiB" in read
    assert "raise OutOfMemoryError" in read and "train_step" in read
