"""Fills the wheel with what `make install` lays out, so that pip installs the tool itself."""

import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILD = "build/pip"
NEEDS = """
Building gpucap from source needs make, gcc, and the development packages of elfutils and Jansson:
    Debian, Ubuntu:  apt install make gcc libc6-dev libdw-dev libjansson-dev
    Fedora, RHEL:    dnf install make gcc elfutils-devel jansson-devel
The wheel and the tarball that `make dist` builds need none of these.
"""


def make(*arguments: str) -> "subprocess.CompletedProcess[str]":
    if not shutil.which("make"):
        sys.exit(NEEDS)
    command = ["make", "--silent", "--no-print-directory", f"BUILD={BUILD}", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True)


def header_wheels() -> list[str]:
    """None if the toolkit has every header. Otherwise all, so that one folder has them."""
    if not make("missing-wheels").stdout.split():
        return []
    return make("missing-wheels", "TOOLKIT=").stdout.split()


def cuda_home() -> list[str]:
    """Points make at the headers in pip's build environment, if it had to get them."""
    for requirement in header_wheels():
        for file in metadata.files(requirement.split("==")[0]) or []:
            if file.name == "cuda.h":
                # Make cannot take a path with spaces, which the environment's may have.
                link = Path(BUILD, "cuda")
                link.unlink(missing_ok=True)
                link.symlink_to(Path(file.locate()).parent.parent)
                return [f"CUDA_HOME={link}"]
    return []


def build_tree() -> Path:
    if make("check-toolchain").returncode:
        sys.exit(NEEDS)
    tree = Path(BUILD, "tree")
    shutil.rmtree(tree, ignore_errors=True)
    make(
        f"-j{os.cpu_count()}", "install", f"DESTDIR={tree}", "PREFIX=", *cuda_home()
    ).check_returncode()
    return tree


class Hook(BuildHookInterface):  # type: ignore[misc]
    """`make dist` passes a finished tree in WHEEL_TREE, and its platform in WHEEL_PLATFORM."""

    def dependencies(self) -> list[str]:
        return [] if "WHEEL_TREE" in os.environ else header_wheels()

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        tree = Path(os.environ.get("WHEEL_TREE") or build_tree())
        system = os.environ.get("WHEEL_PLATFORM", f"linux_{platform.machine()}")
        build_data.update(pure_python=False, tag=f"py3-none-{system}")
        for file in filter(Path.is_file, tree.rglob("*")):
            place = file.relative_to(tree)
            if place.parts[0] == "bin":
                build_data["shared_scripts"][str(file)] = file.name
            else:
                build_data["shared_data"][str(file)] = str(place)
