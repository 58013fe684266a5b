"""A pytest plugin that ends the run with one table: a row for each test file."""

import ctypes
from collections import Counter, defaultdict

from driver import last_out, nvml

OUTCOMES = ["passed", "failed", "error", "skipped"]


def describe_gpu():
    nvml.nvmlInit_v2()
    card = last_out(nvml.nvmlDeviceGetHandleByIndex_v2, 0)
    name, version = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
    nvml.nvmlDeviceGetName(card, name, 96)
    nvml.nvmlSystemGetDriverVersion(version, 96)
    return f"{name.value.decode()}, driver {version.value.decode()}"


def pytest_terminal_summary(terminalreporter):
    rows = defaultdict(Counter)
    for outcome in OUTCOMES:
        for report in terminalreporter.stats.get(outcome, []):
            rows[report.nodeid.split("::")[0]][outcome] += 1
    terminalreporter.section(describe_gpu())
    terminalreporter.line(f"{'':40}" + "".join(f"{outcome:>9}" for outcome in OUTCOMES))
    for file, counts in sorted(rows.items()):
        terminalreporter.line(f"{file:40}" + "".join(f"{counts[one]:9}" for one in OUTCOMES))
