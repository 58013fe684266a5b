"""`gpucap dump` for other tools: Perfetto's Trace Event JSON and PyTorch's snapshot."""

import json
import pickle
import pickletools

import jobs
import pytest
from harness import GIB, MIB, simulated
from snapshots import live_blocks, undo
from test_dump import events
from test_report import NASTY

pytestmark = simulated

# The pretended PyTorch's native stacks would show its segments to be somebody else's.
PYTHON_ONLY = {"GPUCAP_STACKS": "python"}
WORK = """
    weights = MAKE(100)
    for step in range(150):
        DROP(MAKE(step % 7 + 2))
    kept = MAKE(3)
    try: MAKE(2048)
    finally: die()
"""
KINDS = {
    "tensors": "MAKE, DROP = torch.empty, id",
    "blocks": "MAKE, DROP = lambda size: allocate(size * MIB), free",
}
cases = pytest.mark.parametrize("ring", ["32M", "8K"])
kinds = pytest.mark.parametrize("kind", KINDS)


def record(machine, kind, ring="32M", **changes):
    source = KINDS[kind] + jobs.dedent(WORK)
    jobs.run(machine, source, GPUCAP_TRACE=ring, **PYTHON_ONLY, **changes)


def perfetto(machine, *flags):
    return json.loads(machine.tool("dump", "-f", "perfetto", *flags).stdout)["traceEvents"]


def snapshot(machine, *flags):
    machine.tool("dump", "-f", "torch", "-o", "out.pickle", *flags)
    return pickle.loads((machine.folder / "out.pickle").read_bytes())


def counter(trace, name):
    return [e["args"][name] for e in trace if e["ph"] == "C" and name in e["args"]]


def window(machine):
    """Flags for the time from one temporary's allocation to another's, and the second one."""
    made = [e for e in events(machine) if e["event"] == "alloc" and e["size"] < 9 * MIB]
    first, last = made[-20], made[-10]
    return ["--from", f"{first['time']:.9f}", "--to", f"{last['time']:.9f}"], last


def assert_slices_pair_up(trace):
    open_slices = {}
    for event in trace:
        if event["ph"] == "b":
            assert open_slices.setdefault(event["id2"]["local"], event) is event
        elif event["ph"] == "e":
            begun = open_slices.pop(event["id2"]["local"])
            assert begun["name"] == event["name"] and begun["ts"] <= event["ts"]
    assert not open_slices


@cases
@kinds
def test_perfetto_gets_counters_slices_and_the_refusal(machine, kind, ring):
    record(machine, kind, ring)
    trace = perfetto(machine)
    assert (max(counter(trace, "live")), counter(trace, "live")[-1]) == (108 * MIB, 103 * MIB)
    assert max(counter(trace, "held")) >= 108 * MIB
    assert_slices_pair_up(trace)
    assert 100 * MIB in [e["args"]["bytes"] for e in trace if e["ph"] == "b"]
    assert [e for e in trace if e["ph"] == "i"][-1]["args"]["bytes"] == 2 * GIB


def test_perfetto_keeps_to_a_window(machine):
    record(machine, "tensors")
    flags, last = window(machine)
    trace = perfetto(machine, *flags)
    times = [event["ts"] for event in trace if "ts" in event]
    assert (min(times), max(times)) == pytest.approx([float(flags[i]) * 1e6 for i in (1, 3)])
    live = counter(trace, "live")
    assert (live[0], live[-1]) == (100 * MIB, 100 * MIB + last["size"])
    assert_slices_pair_up(trace)


@cases
@kinds
def test_a_snapshot_can_be_played_backwards(machine, kind, ring):
    record(machine, kind, ring)
    taken = snapshot(machine)
    assert sorted(live_blocks(taken).values()) == [3 * MIB, 100 * MIB]
    (actions,) = taken["device_traces"]
    assert (actions[-1]["action"], actions[-1]["size"]) == ("oom", 2 * GIB)
    assert 0 < actions[-1]["device_free"] <= GIB - 103 * MIB
    assert {"filename": str(machine.folder / "job.py"), "name": "<module>", "line": 7} in actions[
        -1
    ]["frames"]
    assert (100 * MIB in undo(taken).values()) == (ring == "8K")


def test_a_snapshot_ends_where_its_window_does(machine):
    record(machine, "tensors")
    flags, last = window(machine)
    taken = snapshot(machine, *flags)
    assert sorted(live_blocks(taken).values()) == [last["size"], 100 * MIB]
    assert [action["action"] for action in taken["device_traces"][0]].count("alloc") == 11
    assert list(undo(taken).values()) == [100 * MIB]


def test_a_snapshot_is_plain_data_and_numbers_its_devices(machine):
    record(machine, "blocks", name=NASTY, GPUSIM_DEVICES="4G,4G", FIRST_DEVICE=1)
    assert [bool(actions) for actions in snapshot(machine)["device_traces"]] == [False, True]
    opcodes = list(pickletools.genops((machine.folder / "out.pickle").read_bytes()))
    assert (opcodes[0][0].name, opcodes[0][1]) == ("PROTO", 4)
    assert not [op.name for op, _, _ in opcodes if "GLOBAL" in op.name or "BYTES" in op.name]
    assert len({event["pid"] for event in perfetto(machine)}) == 1
