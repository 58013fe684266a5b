"""The commands that the manual shows, run as they stand."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TORCH_PYTHON, simulated

RECIPES = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
PATH = f"{BUILD}:{Path(TORCH_PYTHON).parent}:{os.environ['PATH']}"


@simulated
@pytest.mark.parametrize("commands", RECIPES, ids=["run", "preload", "torchrun"])
def test_a_recipe_caps_and_explains_a_script(machine, commands):
    shutil.copy(ROOT / "examples/train.py", machine.folder)
    # The simulated machine needs its own preloads kept.
    commands = commands.replace('LD_PRELOAD="', 'LD_PRELOAD="$LD_PRELOAD ')
    done = machine.run("sh", "-c", commands, preload=False, status=None, PATH=PATH)
    assert "OutOfMemoryError" in done.stderr
    report = machine.report()
    assert report["verdict"]["cause"] == "too-big"
    ranks = {process["rank"] for process in report["processes"] if process["devices"]}
    assert ranks <= {0, 1} if "torchrun" in commands else ranks == {None}


def mark_the_trace():
    page = (ROOT / "docs/settings.md").read_text()
    return (
        "import torch; torch.ones(1, device='cuda')\n"
        + re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    )


def test_the_api_works_from_python(machine):
    machine.run(TORCH_PYTHON, "-c", mark_the_trace())
    assert "epoch 1" in machine.tool("dump").stdout
