"""The simulator's beliefs, put to the real driver. Each disagreement is the simulator's fault."""

from harness import BUILD, job

from driver import *


def test_the_driver_behaves_as_the_simulator_does(machine):
    done = machine.run(BUILD / "conformance", preload=False, status=None, timeout=300)
    report = done.stdout + done.stderr
    troubles = [line for line in report.splitlines() if "RUN" not in line and " OK " not in line]
    assert done.returncode == 0, "\n".join(troubles)


def describe_every_attribute():
    """For each kind of pointer: each attribute's code, its width, and whether it is zero."""
    start()
    exporter = Process()
    chunk = out(cu.cuMemCreate, 2 * MIB, chunk_properties(), 0)
    pointers = {
        "native": alloc(8 * MIB),
        "virtual": map_chunk(chunk, 2 * MIB),
        "pool": out(cu.cuMemAllocAsync, 8 * MIB, 0),
        "imported": open_handle(exporter("start() and export(alloc(8 * MIB))"))[1],
        "freed": alloc(8 * MIB),
    }
    cu.cuMemSetAccess(pointers["virtual"], 2 * MIB, ints(1, 0, 3), 1)
    free(pointers["freed"])
    for name, address in pointers.items():
        for which in range(1, 22):
            low, high = (ctypes.create_string_buffer(fill * 32, 32) for fill in (b"\0", b"\xff"))
            results = [code.cuPointerGetAttribute(into, which, address) for into in (low, high)]
            width = sum(a == b for a, b in zip(low.raw, high.raw, strict=True))
            print(name, which, "code", results[0], "width", width, "zero", not any(low.raw))


def test_every_pointer_attribute_is_as_on_the_simulator(machine):
    command = job(describe_every_attribute)
    real = machine.run(*command, preload=False).stdout.splitlines()
    believed = machine.run(BUILD / "sim/run", "--driver-only", *command, preload=False)
    assert len(real) == 5 * 21 and believed.stdout.splitlines() == real
