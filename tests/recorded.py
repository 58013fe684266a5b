"""Runs programs for the tests of stacks and surroundings, and reads back what was recorded."""

import json
import subprocess
import sys
from textwrap import dedent

from harness import BUILD, LIBRARY, ROOT

PARTS = BUILD / "stacks"
SOURCES = ROOT / "tests/stacks"
PRETENDING = f"{LIBRARY}:{PARTS / 'pretend.so'}"
BY_LIMIT, BY_CARD, BY_FRAMEWORK = 1, 2, 3


def script(machine, source, python=sys.executable, name="job.py"):
    """The command that runs `source`, which may use the module `gpu`. Its first line is line 1."""
    (machine.folder / "gpu.py").write_text((SOURCES / "gpu.py").read_text())
    (machine.folder / name).write_text(dedent(source).lstrip("\n"))
    return python, name


def show(machine, pattern="*", **variables):
    (trace,) = machine.traces.glob(pattern + ".gpucap")
    command = [PARTS / "show", trace]
    return json.loads(subprocess.check_output(command, env=machine.environment(**variables)))


def stacks(shown):
    """The stack of each live block, by its size."""
    return {block["size"]: block["stack"] for block in shown["devices"][0]["blocks"]}


def place(frame):
    return frame["function"], frame["file"].rpartition("/")[2], frame["line"]


def places(stack):
    return [place(frame) for frame in stack["frames"]]
