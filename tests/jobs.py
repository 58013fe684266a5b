"""Small Python jobs for the tests of the tool, on the driver alone or on a pretended PyTorch."""

import sys
from contextlib import contextmanager
from textwrap import dedent

from harness import ROOT

PACKAGES = ROOT / "tests/verdicts/site-packages"
PRELUDE = "import driver, torch; from driver import *; from torch.nn.modules.module import Model\n"
SETTINGS = {"PYTHONPATH": PACKAGES, "PYTHONDONTWRITEBYTECODE": 1, "GPUCAP_LIMIT": "1G"}
SIMULATOR = {"GPUSIM_CONTEXT": "0", "GPUSIM_DEVICES": "4G"}


def command(machine, source, name="job.py"):
    """The source's first line is line 2."""
    (machine.folder / name).write_text(PRELUDE + dedent(source).lstrip("\n"))
    return sys.executable, "-S", name


def variables(**changes):
    return {**SETTINGS, **SIMULATOR, **changes}


def run(machine, source, name="job.py", status=None, **changes):
    """Runs a job under a limit of 1 GiB, with contexts that take no memory."""
    done = machine.run(*command(machine, source, name), status=status, **variables(**changes))
    errors = [line for line in done.stderr.splitlines() if "Error" in line.partition(":")[0]]
    assert all("MemoryError" in line for line in errors), done.stderr
    return done


def verdict(machine, source, **changes):
    run(machine, source, **changes)
    return machine.report()["verdict"]


def line_of(machine, mark, name="job.py"):
    """The place of the line that holds `mark`, as a report gives it."""
    lines = (machine.folder / name).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if mark in line]
    return f"{name}:{number}"


def starting(machine, source, name, **changes):
    """Lines for a job that start another on the same machine, and wait until it is ready."""
    words = list(command(machine, dedent(source) + "\nwait()", name))
    changes = {name: str(value) for name, value in changes.items()}
    return (
        "import os, subprocess as sp; others = globals().get('others', [])\n"
        f"others += [sp.Popen({words}, env=os.environ | {changes}, stdin=-1, stdout=-1)]\n"
        "others[-1].stdout.readline()\n"
    )


@contextmanager
def running(machine, source, name="job.py", **changes):
    words = command(machine, dedent(source) + "\nwait()", name)
    with machine.start(*words, **variables(**changes)) as child:
        assert child.stdout.readline(), child.stderr.read()
        yield child
