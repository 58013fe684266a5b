"""The trace survives the job, keeps its secrets, and never costs the job anything."""

import shlex
import shutil

import pytest
from harness import PROGRAMS, REAL_GPU, job, say, simulated

from driver import *


@pytest.mark.parametrize("mode", ["watch", "cache", "full"])
def test_a_kill_at_any_moment_leaves_every_event_and_the_exact_live_set(machine, mode):
    rounds, devices = (20, 1) if REAL_GPU else (800, 2)
    done = machine.run(
        PROGRAMS / "killer",
        rounds,
        devices,
        GPUCAP_MODE=mode,
        GPUCAP_TRACE="32K",
        GPUCAP_STACKS="native" if mode == "full" else "off",
        GPUSIM_DEVICES=None if REAL_GPU else "8G,8G",
        timeout=300,
    )
    busy, wrapped, caught = map(int, done.stdout.split())
    assert busy > rounds / 2 and (REAL_GPU or wrapped > 50 and caught > 10)


def fail_then_wrap():
    start()
    blocks = [alloc(100 * MIB) for _ in range(3)]
    assert try_alloc(5 * GIB) == OUT_OF_MEMORY
    for block in blocks:
        free(block)
    for _ in range(500):
        free(alloc(512))
    os.kill(os.getpid(), 9)


def test_the_failure_outlasts_unwinding_wrapping_and_a_kill(machine):
    machine.run(*job(fail_then_wrap), status=-9, GPUCAP_LIMIT="4G", GPUCAP_TRACE="8K")
    [process] = machine.report()["processes"]
    [device] = process["devices"]
    assert (process["ending"], device["live"], device["limit"]) == ("killed", 300 * MIB, 4 * GIB)
    assert (device["sites"][0]["bytes"], device["sites"][0]["blocks"]) == (300 * MIB, 3)


def hold_and_wait():
    start()
    alloc(MIB)
    input("ready\n")


def test_a_running_job_is_read_as_running(machine):
    with machine.start(*job(hold_and_wait)) as child:
        assert child.stdout.readline() == "ready\n"
        assert machine.report()["processes"][0]["ending"] == "running"
        say(child)
    assert machine.report()["processes"][0]["ending"] == "exited"


def refuse(recover):
    start()
    block = alloc(GIB)
    assert try_alloc(GIB) == OUT_OF_MEMORY
    free(block)
    if recover:
        alloc(GIB)


def test_an_open_refusal_gets_one_line_with_a_command_that_works(machine):
    folder = machine.folder / "it's here"
    [line] = machine.run(
        *job(refuse, False), GPUCAP_LIMIT="2G", GPUCAP_DIR=folder
    ).stderr.splitlines()
    assert "1.00 GiB refused on device 0" in line and "2.00 GiB limit" in line
    program, *arguments = shlex.split(line.split("run: ")[1])
    assert program == "gpucap" and "1.00 GiB" in machine.tool(*arguments).stdout


@pytest.mark.parametrize(
    "recover, setting, lines",
    [(True, {}, 0), (False, {"GPUCAP_LOG": "quiet"}, 0), (False, {"GPUCAP_TRACE": "off"}, 1)],
)
def test_when_the_line_is_printed(machine, recover, setting, lines):
    done = machine.run(*job(refuse, recover), GPUCAP_LIMIT="2G", **setting)
    assert len(done.stderr.splitlines()) == lines
    assert machine.traces.exists() == ("GPUCAP_TRACE" not in setting)


def start_on_a_full_card():
    cu.cuInit(0)
    code.cuDevicePrimaryCtxRetain(words(0), 0)


def test_a_refused_context_is_called_that(machine):
    done = machine.run(*job(start_on_a_full_card), GPUSIM_DEVICES="100M")
    assert "a context refused on device 0" in done.stderr


def test_only_names_and_listed_variables_are_recorded_and_only_for_the_user(machine):
    script = machine.folder / "train.py"
    script.write_text(f"import sys; sys.path[:0] = [{TESTS!r}]\nimport driver\ndriver.start()")
    secrets = {"HF_TOKEN": "secret-1", "GPUCAP_TOKEN": "secret-2", "RANK_KEY": "secret-3"}
    command = ["sh", "-c", 'umask 0; exec "$@"', "sh", sys.executable, script, "--key=secret-4"]
    machine.run(*command, RANK=3, GPUCAP_DIR=None, TMPDIR=machine.folder, **secrets)
    [trace] = (machine.folder / f"gpucap-{os.geteuid()}").iterdir()
    assert (trace.stat().st_mode & 0o777, trace.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    content = trace.read_bytes()
    assert b"train.py" in content and b"RANK=3" in content and b"secret" not in content
    assert trace.stat().st_blocks * 512 < 2 * MIB  # the unused ring went back to the disk


def many_blocks():
    start()
    blocks = [alloc(512) for _ in range(20000)]
    assert try_alloc(3 * GIB) == OUT_OF_MEMORY
    for block in blocks:
        free(block)
    alloc(GIB)


def warnings(machine, *before, **variables):
    done = machine.run(*before, *job(many_blocks), GPUCAP_LIMIT="2G", **variables)
    return [line for line in done.stderr.splitlines() if "out of memory" not in line]


def test_an_unwritable_folder_costs_one_warning(machine):
    [line] = warnings(machine, GPUCAP_DIR="/proc/gpucap")
    assert "cannot write a trace in /proc/gpucap" in line


def test_a_default_folder_that_is_not_the_users_own_is_not_used(machine):
    (machine.folder / f"gpucap-{os.geteuid()}").symlink_to(machine.folder)
    [line] = warnings(machine, GPUCAP_DIR=None, TMPDIR=machine.folder)
    assert "cannot write a trace" in line and not list(machine.folder.glob("*.gpucap"))


@simulated
def test_a_file_size_limit_costs_one_warning_and_no_signal(machine):
    [line] = warnings(machine, "prlimit", f"--fsize={GIB}", GPUCAP_TRACE="2G", GPUSIM_DEVICES="3G")
    assert "File too large" in line


@pytest.mark.parametrize("ring, words", [("32M", "cannot write"), ("64K", "incomplete")])
def test_a_full_disk_costs_one_warning(machine, ring, words):
    small_disk = 'mount -t tmpfs -o size=800k none "$GPUCAP_DIR" && "$@" && cp -r traces kept'
    machine.traces.mkdir()
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace, to make a small disk")
    [line] = warnings(machine, "unshare", "-rm", "sh", "-c", small_disk, "sh", GPUCAP_TRACE=ring)
    assert words in line and "No space left" in line
    if ring == "64K":
        assert machine.report("kept")["processes"][0]["devices"][0]["live"] == GIB
