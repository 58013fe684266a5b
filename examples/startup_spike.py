"""Training takes 67 GB for its first two ticks, and about 10 GB ever after.

    gpucap run -- python examples/startup_spike.py
    gpucap report

The first ticks try out kernels with the largest workspace that they can get, as cuDNN does when
`torch.backends.cudnn.benchmark` is on. Under the limit that the report suggests, the search makes
do with less, and the job runs as before.
"""

import contextlib

import torch

WIDTH, LAYERS, BATCH = 4096, 16, 24576
TICKS, TUNING_TICKS = 20, 2
WORKSPACES_GB = [64, 32, 16, 8, 4, 2, 1]


def try_kernels() -> int:
    """Returns the size of the largest workspace that could be had."""
    for gigabytes in WORKSPACES_GB:
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(gigabytes * 10**9, dtype=torch.uint8, device="cuda")
            return gigabytes
    return 0


def main() -> None:
    layers = [
        (torch.nn.Linear(WIDTH, WIDTH, device="cuda"), torch.nn.ReLU()) for _ in range(LAYERS)
    ]
    model = torch.nn.Sequential(*(part for layer in layers for part in layer))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for tick in range(TICKS):
        if tick < TUNING_TICKS:
            print(f"tick {tick}: tried kernels with {try_kernels()} GB of workspace")
            torch.cuda.empty_cache()
        model(torch.zeros(BATCH, WIDTH, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"trained for {TICKS} ticks")


if __name__ == "__main__":
    main()
