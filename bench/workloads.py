"""Sequences of requests: recorded from real models, or generated."""

import lzma
import random
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

MIB, GIB = 2**20, 2**30
TRACES = Path(__file__).parent / "traces"
RECORDED = sorted(path.name.removesuffix(".trace.xz") for path in TRACES.glob("*.trace.xz"))
EVENT = struct.Struct("=QII")

# The size, or 0 to free; the block's name; the stream.
Request = tuple[int, int, int]


@dataclass
class Workload:
    """Events as loops.c takes them, ending with every block freed."""

    file: Path
    events: int
    live_peak: int


def recorded(path: Path) -> Iterator[Request]:
    with lzma.open(path, "rt") as lines:
        for verb, name, *size in map(str.split, lines):
            yield (int(size[0]) if verb == "a" else 0), int(name), 0


def churn(count: int, live: int, low: int, high: int, streams: int = 1) -> Iterator[Request]:
    """Replaces blocks at random, with sizes from 2**low to 2**high bytes."""
    chance = random.Random(count)
    for step in range(count):
        name = step if step < live else chance.randrange(live)
        if step >= live:
            yield 0, name, name % streams
        yield int(2 ** chance.uniform(low, high)), name, name % streams


def pinning(size: int, count: int) -> Iterator[Request]:
    """Frees every other block, and then asks for all that room in one piece."""
    yield from ((size, name, 0) for name in range(count))
    yield from ((0, name, 0) for name in range(0, count, 2))
    yield size * count // 2, count, 0


def splitting() -> Iterator[Request]:
    """Leaves a small block where a large one was, again and again."""
    for name in range(200):
        yield from ((GIB - name * 2 * MIB, 1000, 0), (0, 1000, 0), (MIB + 1, name, 0))


GENERATED: dict[str, Callable[[], Iterator[Request]]] = {
    "tiny-blocks": lambda: churn(50_000, 5000, 2, 12),
    "huge-blocks": lambda: churn(2000, 12, 28, 32),
    "any-size": lambda: churn(30_000, 1000, 9, 27),
    "four-streams": lambda: churn(30_000, 1000, 9, 27, streams=4),
    "pin-large": lambda: pinning(2 * MIB, 1000),
    "pin-odd": lambda: pinning(3 * MIB + 1, 1000),
    "pin-small": lambda: pinning(300_000, 4000),
    "splitting": splitting,
    "one-pair": lambda: churn(20_000, 1, 12, 12),
    "one-huge": lambda: iter([(60 * GIB, 0, 0)]),
}


def prepare(name: str, folder: Path) -> Workload:
    """`name` is a recorded or generated workload's, or the path of a trace."""
    path = TRACES / f"{name}.trace.xz" if name in RECORDED else Path(name)
    live: dict[int, tuple[int, int, int]] = {}
    spare: list[int] = []
    events = bytearray()
    now = peak = 0
    for size, block, stream in GENERATED[name]() if name in GENERATED else recorded(path):
        if size:
            live[block] = (size, spare.pop() if spare else len(live), stream)
            events += EVENT.pack(*live[block])
        elif block in live:
            freed, place, _ = live.pop(block)
            events += EVENT.pack(0, place, stream)
            spare.append(place)
            size = -freed
        now += size
        peak = max(peak, now)
    events += b"".join(EVENT.pack(0, place, stream) for _, place, stream in live.values())
    file = folder / f"{path.name}.events"
    file.write_bytes(events)
    return Workload(file, len(events) // EVENT.size, peak)
