"""The stand-in runtime, seen by small programs that use it as CUDA 12, CUDA 13 and an archive."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, simulated

pytestmark = simulated

HERE = Path(__file__).resolve().parent
SIM = BUILD / "sim"
PROBES = {
    variant: BUILD / f"programs/runtime-probe-{variant}"
    for variant in ["12", "13", "static", "12-per-thread", "13-per-thread"]
}
CHECKS = re.findall(r"^static void check_(\w+)", (HERE / "probe.c").read_text(), re.MULTILINE)


def output_of(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def exports(library):
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    return {line.split()[-1] for line in lines}


@pytest.fixture(scope="module", autouse=True)
def built():
    output_of("make", "runtime-probes")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("variant", PROBES)
def test_probe(machine, variant, check):
    done = machine.run(PROBES[variant], check, status=None, preload=False, GPUSIM_DEVICES="1G,1G")
    assert (done.returncode, done.stderr) == (0, "")


def test_exports_have_nvidias_names_and_versions():
    real = ROOT / "build/cuda/runtime12/nvidia/cuda_runtime/lib/libcudart.so.12"
    ours = exports(SIM / "libcudart.so.12")
    assert "cudaGetDeviceProperties_v2@@libcudart.so.12" in ours
    assert ours <= exports(real)


@pytest.mark.parametrize("library", ["libcudart.so.12", "libcudart.so.13", "libcudart_static.a"])
def test_no_driver_symbol_is_linked(library):
    imports = output_of("nm", "--undefined-only", SIM / library)
    assert "dlopen" in imports
    assert not re.search(r"\bcu[A-Z]", imports)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize(
    "runtime", [["-cudart", "shared"], ["-cudart", "none", SIM / "libcudart_static.a"]]
)
def test_program_from_nvcc(machine, runtime, tmp_path):
    output_of("nvcc", "-o", tmp_path / "probe", HERE / "probe.cu", *runtime)
    assert machine.run(tmp_path / "probe", preload=False).stdout.splitlines() == [
        "managed 7",
        "launch cudaSuccess",
        "empty launch cudaErrorInvalidConfiguration",
        "variable 42",
    ]
