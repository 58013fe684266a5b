"""The simulator's beliefs, put to the real driver. Each disagreement is the simulator's fault."""

from harness import BUILD


def test_the_driver_behaves_as_the_simulator_does(machine):
    done = machine.run(BUILD / "conformance", preload=False, status=None, timeout=300)
    report = done.stdout + done.stderr
    troubles = [line for line in report.splitlines() if "RUN" not in line and " OK " not in line]
    assert done.returncode == 0, "\n".join(troubles)
