"""`gpucap report --html`, in headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import jobs
import pytest
from harness import simulated

pytestmark = simulated

HOLES = """
    def first_pass():
        torch.empty(900)
    def second_pass():
        return torch.empty(400), torch.empty(20)
    first_pass()
    kept = second_pass()[1]
    torch.empty(600)
"""
# Runs after the page's own script. Its result, or any error, replaces the page.
PROBE = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((n) => n.textContent);
const painted = (id, name) => {
  const { width, height } = $(id), pen = $(id).getContext("2d");
  const pixels = new Uint32Array(pen.getImageData(0, 0, width, height).data.buffer);
  const wanted = parseInt("ff" + colour(name).trim().match(/\\w\\w/g).reverse().join(""), 16);
  return pixels.filter((pixel) => pixel === wanted).length;
};
const pointer = (type, x) => $("plot").dispatchEvent(new PointerEvent(type,
  { bubbles: true, buttons: 1, clientX: $("plot").getBoundingClientRect().left + x }));
const seen = {};
try { STEPS } catch (error) { errors.push(`${error}`); }
document.body.textContent = JSON.stringify({ ...seen, errors });
</script>"""
LISTEN = "<script>const errors = []; onerror = (message) => errors.push(message);</script>"


def browse(machine, steps):
    """Opens the report, runs `steps` in it, and returns what they put in `seen`."""
    chromium = shutil.which("chromium") or pytest.skip("needs Debian's chromium")
    page = machine.folder / "report.html"
    machine.tool("report", machine.traces, "--html", page)
    text = page.read_text().replace("<body>", "<body>" + LISTEN)
    page.write_text(text.replace("</body>", PROBE.replace("STEPS", steps) + "</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1200,900", "--dump-dom"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={machine.folder}/profile"
    done = subprocess.run(
        [chromium, *flags, *offline, page.as_uri()], capture_output=True, text=True, timeout=120
    )
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.S)[1]))
    assert seen.pop("errors") == []
    return seen


def test_a_failure_is_drawn_and_can_be_explored(machine):
    jobs.run(machine, HOLES, GPUCAP_STACKS="python")
    seen = browse(
        machine,
        """
        seen.words = texts("#cause, #paste, #holes-key span");
        seen.timeline = ["live", "held", "bad"].map((name) => painted("timeline", name));
        seen.holes = ["live", "idle", "bad"].map((name) => painted("holes", name));
        seen.failure = texts("#flame div");
        $("at-peak").click();
        seen.peak = texts("#flame div");
        const length = () => state.span[1] - state.span[0], before = length();
        pointer("pointerdown", 300), pointer("pointermove", 400), pointer("pointerup", 400);
        seen.zoom = length() / before;
        $("whole").click();
        seen.back = length() / before;
        """,
    )
    assert seen["words"] == [
        "fragmentation",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "20.00 MiBin use",
        "880.00 MiBidle in PyTorch's segments; the largest hole is 480.00 MiB",
        "600.00 MiBrefused",
    ]
    assert min(seen["timeline"]) > 100
    assert [area / sum(seen["holes"]) * 1500 for area in seen["holes"]] == pytest.approx(
        [20, 880, 600], abs=5
    )
    assert "job.py:5 in second_pass · 20.00 MiB" in seen["failure"]
    assert "job.py:3 in first_pass · 900.00 MiB" in seen["peak"]
    assert 0.08 < seen["zoom"] < 0.11 and seen["back"] >= 1


def test_many_ranks_can_each_be_shown_and_names_stay_text(machine):
    name = "<!--<script><img src=x onerror=errors.push(1)>.py"
    source = "def f(): allocate(int(os.environ['RANK']) * MIB + 1)\n"
    source += "f.__code__ = f.__code__.replace(co_name='f</script><b>'); f()"
    for rank in [*range(11), 2000]:
        jobs.run(machine, source, name=name, RANK=rank, GPUCAP_TRACE="8K")
    seen = browse(
        machine,
        """
        seen.processes = texts("#ranks td:first-child");
        seen.flames = [...$("ranks").rows].map((row) => (row.click(), texts("#flame div").at(-2)));
        seen.injected = texts("img, #flame b").length;
        """,
    )
    ranks = [2000, *reversed(range(11))]
    assert [text.partition(", pid")[0] for text in seen["processes"]] == [
        f"{name} (rank {rank}" for rank in ranks
    ]
    assert seen["flames"][-2] == f"{name}:2 in f</script><b> · 1.00 MiB"
    assert not seen["injected"]


def test_the_page_names_nothing_outside_itself(machine):
    jobs.run(machine, HOLES)
    page = machine.tool("report", "--html", "-").stdout
    assert "default-src 'none'" in page
    assert not re.search(r"https?:|\bsrc=|\bhref=|url\(|@import", page)
    machine.tool("report", "--html", "out", "--json", status=2)
    machine.tool("report", "--html", next(machine.traces.iterdir()), status=2)
