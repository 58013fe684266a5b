"""A trace that a release stored opens, whole, in every later one. Never make a fixture again."""

import json
import lzma

from harness import GIB, MIB, ROOT


def format_1(machine):
    """Rank 3 leaks 16 MiB a step up to a 4 GiB limit, wraps its ring, and is killed."""
    trace = machine.folder / "old.gpucap"
    trace.write_bytes(lzma.decompress((ROOT / "tests/fixtures/format-1.gpucap.xz").read_bytes()))
    return trace


def test_format_1(machine):
    trace = format_1(machine)
    report = machine.report(trace)
    [process] = report["processes"]
    [device] = process["devices"]
    assert (report["verdict"]["cause"], process["ending"], process["rank"]) == ("leak", "killed", 3)
    assert process["complete"] and process["host_peak"] > MIB
    assert (device["limit"], device["live"], device["mode"]) == (4 * GIB, 3696 * MIB, "cache")
    assert (device["events"], device["failure"]["request"]) == (630, 16 * MIB)
    sites = [(site["bytes"] // MIB, site["blocks"]) for site in device["sites"]]
    assert sites == [(2496, 156), (1000, 1), (200, 1)]
    stack = device["sites"][0]["stack"]
    assert [(frame["function"], frame["line"]) for frame in stack[-2:]] == [
        ("alloc", 7),
        ("<module>", 12),
    ]
    assert stack[0]["library"].startswith("libffi")
    events = [
        json.loads(line)
        for line in machine.tool("dump", trace, "--format", "jsonl").stdout.splitlines()
    ]
    assert len(events) == 120 and events[-1]["event"] == "refusal"
    assert {event["detail"] for event in events if event["event"] == "mark"} == {"step"}


def test_a_span_of_the_timeline_fills_every_column_that_it_covers(machine):
    text = machine.tool("report", format_1(machine), LC_ALL="C").stdout
    (bottom,) = [line.partition("|")[2] for line in text.splitlines() if " 0 |" in line]
    assert len(bottom) == 64 and " " not in bottom
