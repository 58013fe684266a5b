"""`gpucap doctor` and `gpucap path`."""

import re

import pytest
from harness import LIBRARY, TOOL, simulated


def findings(done):
    return {name.strip(): word for word, name in re.findall(r"^(\w+) +(.{15})", done.stdout, re.M)}


def test_a_healthy_machine_passes(machine):
    found = findings(machine.run(TOOL, "doctor", preload=False, GPUCAP_LIMIT="1M"))
    assert {found[name] for name in ("library", "driver", "heap (VMM)", "IPC", "groups")} == {"ok"}
    assert not list(machine.traces.iterdir())


@simulated
@pytest.mark.parametrize(
    "trouble, subject, finding, advice",
    [
        ({"GPUSIM_VMM": "0"}, "heap (VMM)", "note", "watch"),
        ({"GPUSIM_NVML": "host-pids"}, "NVML", "note", "estimated"),
        ({"GPUSIM_FAIL": "cuMemImportFromShareableHandle:1"}, "IPC", "FAILED", "GPUCAP_MODE=watch"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "driver", "FAILED", "CUDA_ERROR_NO_DEVICE"),
        ({"GPUCAP_DIR": "/proc/gpucap"}, "trace folder", "FAILED", "GPUCAP_DIR"),
        ({"GPUCAP_LIMIT": "8"}, "settings", "FAILED", "variable"),
    ],
)
def test_trouble_is_named_with_what_to_do(machine, trouble, subject, finding, advice):
    done = machine.run(TOOL, "doctor", preload=False, status=int(finding == "FAILED"), **trouble)
    assert findings(done)[subject] == finding and advice in done.stdout


def test_path_prints_the_library(machine):
    assert machine.tool("path").stdout == f"{LIBRARY.resolve()}\n"
