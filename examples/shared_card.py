"""A server that takes 90% of what it sees, and a trainer, on one card.

Left alone, the server starves the trainer. With a limit each, it sizes itself to its own:

    gpucap run -- python examples/shared_card.py
    gpucap run -- python examples/shared_card.py --limits 50% 45%
"""

import argparse
import os
import subprocess
import sys

import torch


def serve() -> None:
    free, _ = torch.cuda.mem_get_info()
    cache = torch.empty(int(0.9 * free), dtype=torch.uint8, device="cuda")
    print(f"server: took {cache.numel() / 2**30:.1f} GiB", flush=True)
    sys.stdin.read()


def train(card: int) -> None:
    """Needs about a quarter of the card."""
    width = 4096
    layers = [torch.nn.Linear(width, width, device="cuda") for _ in range(4)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        batch = torch.empty(card // 32 // (4 * width), width, device="cuda")
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    print("trainer: finished")


def start(role: str, limit: str, *arguments: str) -> subprocess.Popen[str]:
    command = [sys.executable, __file__, "--role", role, *arguments]
    environment = {**os.environ, "GPUCAP_LIMIT": limit}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def run_both(server_limit: str, trainer_limit: str) -> int:
    card = torch.cuda.get_device_properties(0).total_memory
    with start("server", server_limit) as server:
        assert server.stdout
        print(server.stdout.readline(), end="")
        trainer = start("trainer", trainer_limit, "--card", str(card))
        print(trainer.communicate()[0], end="")
    return trainer.returncode or server.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", nargs=2, default=["", ""], metavar=("SERVER", "TRAINER"))
    parser.add_argument("--role", choices=["server", "trainer"], help=argparse.SUPPRESS)
    parser.add_argument("--card", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.role:
        return run_both(*options.limits)
    serve() if options.role == "server" else train(options.card)
    return 0


if __name__ == "__main__":
    sys.exit(main())
