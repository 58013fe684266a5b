"""`gpucap diff` between two checkouts, whose folders and line numbers differ."""

import json

import jobs
import pytest
from harness import MIB, simulated

pytestmark = simulated

BEFORE = """
    def build():
        weights = torch.empty(100)
        moments = torch.empty(200)
        return weights, moments, torch.empty(50)
    model = build()
"""
MOVED = "\n    # a comment\n\n" + BEFORE
GROWN = MOVED.replace("(200)", "(230)")
ADDED = MOVED.replace("    moments =", "    build.mask = torch.empty(10)\n        moments =")


def record(machine, side, source, **changes):
    (machine.folder / side).mkdir(exist_ok=True)
    jobs.run(machine, source, name=f"{side}/train.py", GPUCAP_DIR=machine.traces / side, **changes)
    return machine.traces / side


def sites(machine, after):
    folders = record(machine, "a", BEFORE), record(machine, "b", after)
    answer = json.loads(machine.tool("diff", "--json", *folders).stdout)
    return [(s["site"], s["before"] // MIB, s["after"] // MIB) for s in answer["sites"]]


@pytest.mark.parametrize(
    "after, changes",
    [
        (MOVED, []),
        (GROWN, [("train.py:7 in build", 200, 230)]),
        (ADDED, [("train.py:7 in build", 0, 10)]),
        (BEFORE.replace("torch.empty(100)", "None"), [("train.py:3 in build", 100, 0)]),
        (BEFORE + "    allocate(64 * MIB); torch.empty(0.5)", None),
    ],
    ids=["moved", "grown", "added", "removed", "outside"],
)
def test_only_the_lines_that_changed_are_listed(machine, after, changes):
    found = sites(machine, after)
    assert found[0] == ("libraries outside PyTorch", 0, 64) if changes is None else found == changes


def test_the_gate_sets_the_exit_status(machine):
    a, b = record(machine, "a", BEFORE), record(machine, "b", GROWN)
    for allowed, status in {"5%": 1, "9%": 0, "0%": 1, "29M": 1, "30M": 0, "5": 2, "x%": 2}.items():
        machine.tool("diff", a, b, "--fail-above", allowed, status=status)
    machine.tool("diff", b, a, "--fail-above", "0%")
    assert "+30.00 MiB  live at the peak (+8.6%)" in machine.tool("diff", a, b).stdout
    machine.tool("diff", a, "missing", "--fail-above", "5%", status=2)
    machine.tool("diff", a, status=2)


def test_a_run_that_died_below_the_old_peak_does_not_pass(machine):
    a, b = record(machine, "a", BEFORE), record(machine, "b", BEFORE.replace("200", "950"))
    assert (
        "\nFailed: B ran out of memory"
        in machine.tool("diff", a, b, "--fail-above=5%", status=1).stdout
    )


def test_one_rank_s_growth_is_not_hidden_by_the_others(machine):
    for rank in range(3):
        a = record(machine, "a", BEFORE, RANK=rank)
        b = record(machine, "b", BEFORE if rank else GROWN, RANK=rank)
    assert "highest peak grew" in machine.tool("diff", a, b, "--fail-above=5%", status=1).stdout
