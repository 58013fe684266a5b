"""Allocates from every shape of Python stack, and prints what Python says each stack was."""

import asyncio
import gc
import itertools
import json
import os
import sys
import threading

import gpu

sizes = itertools.count(1)
truth = {}


def note(size):
    frame, stack = sys._getframe(2), []
    while frame:
        code = frame.f_code
        stack.append([code.co_name, code.co_filename, frame.f_lineno])
        frame = frame.f_back
    truth[size] = stack
    return size


def here():
    gpu.tensor(note(next(sizes)))


def generator():
    here()
    yield
    yield from inner()


def inner():
    yield here()


async def coroutine():
    await asyncio.sleep(0)
    here()


class Thing:
    def __init__(self):
        here()

    def __getitem__(self, key):
        return here()

    @property
    def field(self):
        return here()

    def __del__(self):
        if self.__dict__:
            here()


def calls():
    list(generator())
    thing = Thing()
    found = [
        thing[0],
        thing.field,
        [here() for _ in range(2)],
        sorted([1], key=lambda _: here()),
    ]
    try:
        raise ValueError(found)
    except ValueError:
        here()
    finally:
        thing.mortal = True


def recurse(depth):
    return recurse(depth - 1) if depth else here()


def run(source, file):
    exec(compile(source, file, "exec"), {"here": here})


class Name(str):
    pass


def busy(stop):
    while not stop.is_set():
        run("pass", "<garbage>")
        gc.collect(0)


# Often enough that the interpreter specialises the calls.
for _ in range(80):
    calls()
asyncio.run(coroutine())
recurse(200)
for name in ("größe", "模型", "\U00020000x"):
    run(f"def {name}():\n    here()\n{name}()", f"/{name}/\U0001f600.py")
run("here()", os.fsdecode(b"/not-utf8-\xff.py"))
exec(compile("here()", "", "exec").replace(co_filename=Name("/subclass-é.py")))
# Long steps in the line table: down, up, and over much code on one line.
run("\n" * 70000 + "max(0,\n" + "\n" * 300 + "here() or 1,\n2, key=lambda _: here() or 0)", "<far>")
run("x = 1\n" + "x = x + 1; " * 400 + "here()\nhere()", "<wide>")
# Each of these is born where the last one died, and differs only in a name or a line.
for turn in range(100):
    run("\n" * (turn % 7) + "here()", "<same>")
for turn in range(100):
    run("here()", f"<code {turn:03}>")

stop = threading.Event()
sys.setswitchinterval(1e-5)
threads = [threading.Thread(target=lambda: [calls() for _ in range(10)]) for _ in range(3)]
noise = threading.Thread(target=busy, args=[stop])
for thread in (noise, *threads):
    thread.start()
for thread in threads:
    thread.join()
stop.set()
noise.join()
json.dump(truth, sys.stdout)
