"""`gpucap dump`: the formats agree, and writing a file loses nothing."""

import csv
import json
import resource
import subprocess

import jobs
import pytest
from harness import GIB, MIB, TOOL, simulated
from test_report import NASTY, only_trace

pytestmark = simulated

WORK = """
    block = allocate(3 * MIB)
    free(block)
    allocate(2 * GIB)
"""
BUSY = "for _ in range(3000): free(allocate(512))"


def events(machine, *arguments):
    lines = machine.tool("dump", "--format", "jsonl", *arguments).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_the_events_are_those_of_the_job(machine):
    jobs.run(machine, WORK)
    made, freed, refused = [event for event in events(machine) if event["kind"]]
    assert [(e["event"], e["size"], e["site"], e["detail"]) for e in (made, freed, refused)] == [
        ("alloc", 3 * MIB, "job.py:2", None),
        ("free", 3 * MIB, "job.py:2", None),
        ("refusal", 2 * GIB, "job.py:4", "limit"),
    ]
    assert int(made["address"], 16) == int(freed["address"], 16) > 0
    assert made["time"] < freed["time"] < refused["time"]


def test_the_formats_agree(machine):
    jobs.run(machine, WORK)
    table = list(csv.reader(machine.tool("dump", "--format=csv").stdout.splitlines()))
    text = [line.split() for line in machine.tool("dump").stdout.splitlines()]
    assert text == [[cell or "-" for cell in row] for row in table]
    for row, event in zip(table[1:], events(machine), strict=True):
        assert list(event) == table[0]
        assert float(row[0]) == event["time"]
        assert row[1:] == ["" if value is None else str(value) for value in event.values()][1:]


def test_from_and_to_select_by_time(machine):
    jobs.run(machine, BUSY)
    every = events(machine)
    first, last = f"{every[100]['time']:.9f}", f"{every[200]['time']:.9f}"
    assert events(machine, "--from", first, "--to", last) == every[100:201]


@pytest.mark.parametrize("flags", ["--format=xml", "--from=soon", "--to=-1", "--from=2 --to=1"])
def test_a_bad_flag_writes_nothing(machine, flags):
    jobs.run(machine, WORK)
    assert machine.tool("dump", *flags.split(), "-o", "out", status=2).stderr
    assert not (machine.folder / "out").exists()


def test_a_wrapped_ring_is_mentioned(machine):
    jobs.run(machine, BUSY, GPUCAP_TRACE="16K")
    done = machine.tool("dump")
    assert f"the last {len(done.stdout.splitlines()) - 1} of " in done.stderr


def test_a_name_is_never_a_formula_or_a_second_line(machine):
    jobs.run(machine, WORK, name=NASTY)
    rows = list(csv.DictReader(machine.tool("dump", "-f", "csv").stdout.splitlines()))
    assert len(rows) == len(events(machine))
    sites = {row["site"][:5] for row in rows if row["site"]}
    assert sites == {"'=?[3"}


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(machine):
    jobs.run(machine, WORK)
    real, link = machine.folder / "real", machine.folder / "link"
    real.touch(0o640)
    link.symlink_to(real)
    machine.tool("dump", "-o", link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.read_text() == machine.tool("dump").stdout


def test_a_trace_is_never_overwritten(machine):
    jobs.run(machine, WORK, GPUCAP_TRACE="8K")
    trace = only_trace(machine)
    before = trace.read_bytes()
    (machine.folder / "link").symlink_to(trace)
    for target in (trace, "link"):
        assert "is a trace" in machine.tool("dump", "-o", target, status=2).stderr
    assert trace.read_bytes() == before


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(machine):
    jobs.run(machine, BUSY)
    out = machine.folder / "out" / "events.txt"
    out.parent.mkdir()
    out.write_text("precious")
    done = subprocess.run(
        [TOOL, "dump", "-o", out],
        env=machine.environment(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "File too large" in done.stderr
    assert [(file, file.read_text()) for file in out.parent.iterdir()] == [(out, "precious")]


@pytest.mark.parametrize("words", [["dump"], ["dump", "-o", "/dev/full"], ["report", "--json"]])
def test_a_full_disk_is_reported_once(machine, words):
    jobs.run(machine, BUSY)
    with open("/dev/full", "w") as full:
        done = subprocess.run([TOOL, *words], env=machine.environment(), stdout=full, stderr=-1)
    assert done.returncode == 2
    assert done.stderr.count(b"No space left on device") == 1
