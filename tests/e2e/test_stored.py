"""Stored traces: `list`, `clean`, and the pruning that each starting job does."""

import json
import os
import shutil

import jobs
import pytest
from harness import MIB, PROGRAMS, simulated

pytestmark = simulated

ENDINGS = {
    "exited.py": "allocate(MIB)",
    "refused.py": "allocate(2 * GIB)",
    "killed.py": "for _ in range(2000): free(allocate(512))\nallocate(MIB); die()",
}
TOTAL = 512 * MIB


def end_in_each_way(machine, **changes):
    for name, source in ENDINGS.items():
        jobs.run(machine, source, name=name, **changes)


def names(folder):
    return sorted(file.name.partition("-")[0] for file in folder.iterdir())


def on_disk(*files):
    return sum(file.stat().st_blocks * 512 for file in files)


@pytest.fixture
def default(machine):
    """The variables that make the default folder the test's own, and that folder."""
    machine.traces.mkdir()
    variables = {"GPUCAP_DIR": None, "TMPDIR": machine.traces}
    return variables, machine.traces / f"gpucap-{os.geteuid()}"


def copy_and_swell(trace, name, size, age):
    """As if the same job had left a larger trace, `age` seconds after 1970."""
    copy = shutil.copy(trace, trace.with_name(f"{name}-1.gpucap"))
    with open(copy, "ab") as file:
        os.posix_fallocate(file.fileno(), 0, size)
    os.utime(copy, (age, age))


def test_list_says_how_each_ended(machine):
    assert machine.tool("list").stdout.startswith("0 traces")
    machine.tool("list", "missing", status=2)
    end_in_each_way(machine)
    with jobs.running(machine, "allocate(MIB)", name="running.py"):
        traces = json.loads(machine.tool("list", "--json").stdout)["traces"]
        rows = machine.tool("list").stdout.splitlines()[1:-1]
    assert [trace["ending"] + ".py" for trace in traces] == [*ENDINGS, "running.py"]
    for trace, row in zip(traces, rows, strict=True):
        assert trace["name"] == trace["ending"] + ".py" and f" {trace['ending']} " in row
    assert traces[0]["disk_bytes"] == on_disk(next(machine.traces.glob("exited*")))


def test_clean_takes_failures_only_if_asked_and_other_files_never(machine):
    end_in_each_way(machine)
    (machine.traces / "notes.gpucap").write_text("not a trace")
    (machine.traces / "empty.gpucap").touch()
    (machine.traces / "folder.gpucap").mkdir()
    saved = shutil.copy(next(machine.traces.glob("exited*")), machine.traces / "saved.bak")
    (machine.traces / "link.gpucap").symlink_to(saved)
    others = ["empty.gpucap", "folder.gpucap", "link.gpucap", "notes.gpucap", "saved.bak"]
    with jobs.running(machine, "", name="running.py"):
        assert "Would delete 3 traces" in machine.tool("clean", "--all", "--dry-run").stdout
        assert "Deleted 1 trace," in machine.tool("clean").stdout
        assert names(machine.traces) == sorted([*others, "killed.py", "refused.py", "running.py"])
        machine.tool("clean", "--all", machine.traces)
        assert names(machine.traces) == sorted([*others, "running.py"])


def test_a_starting_job_prunes_only_the_oldest_clean_runs(machine, default):
    variables, folder = default
    with jobs.running(machine, "", name="running.py", **variables):
        end_in_each_way(machine, GPUCAP_TRACE="64K", **variables)
        for trace in folder.iterdir():
            os.utime(trace, (1, 1))
        (exited,) = folder.glob("exited*")
        for age in range(2, 8):
            copy_and_swell(exited, f"copy{age}", TOTAL // 5, age)
        (folder / "notes.gpucap").write_text("not a trace")
        os.utime(folder / "notes.gpucap", (1, 1))
        everything = names(folder)

        jobs.run(machine, "", name="chosen.py", GPUCAP_DIR=folder)
        assert names(folder) == sorted([*everything, "chosen.py"])

        machine.run(PROGRAMS / "fill", 4000, status=1, **variables)
        assert set(everything) - set(names(folder)) == {"exited.py", "copy2", "copy3", "copy4"}


def test_a_killed_job_s_unused_ring_is_given_back_and_nothing_is_lost(machine, default):
    variables, folder = default
    jobs.run(machine, ENDINGS["killed.py"], name="killed.py", **variables)
    (killed,) = folder.iterdir()
    content, modified = killed.read_bytes(), killed.stat().st_mtime_ns
    assert on_disk(killed) > 32 * MIB
    with jobs.running(machine, "", name="running.py", **variables):
        jobs.run(machine, "", **variables)
        assert on_disk(*folder.glob("running*")) > 32 * MIB
    assert on_disk(killed) < 2 * MIB
    assert (killed.read_bytes(), killed.stat().st_mtime_ns) == (content, modified)
