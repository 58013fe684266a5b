"""Loading weights is killed on a small host and works on a large one. The GPU is not at fault.

    systemd-run --user --scope -p MemoryMax=4G -p MemorySwapMax=0 \\
        gpucap run -- python examples/host_memory.py --mebibytes 1024

Any other way to limit the host's memory will do, such as `docker run --memory`. The model is built
on the host in single precision and the checkpoint is read beside it, so the host needs several
times what the GPU ever will.
"""

import argparse
import io
import os

import torch

WIDTH = 2048
LAYER_MEBIBYTES = 8  # in half precision


def build(layers: int) -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(layers)))


def download(layers: int) -> io.BytesIO:
    """Stands in for fetching a checkpoint into memory."""
    file = io.BytesIO()
    weights = {f"{n}.weight": torch.zeros(WIDTH, WIDTH, dtype=torch.half) for n in range(layers)}
    torch.save(weights, file)
    file.seek(0)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of the weights")
    layers = parser.parse_args().mebibytes // LAYER_MEBIBYTES
    file = download(layers)
    print(f"loading in process {os.getpid()}", flush=True)
    model = build(layers)
    model.load_state_dict(torch.load(file))
    model.half().cuda()
    print(f"loaded {torch.cuda.memory_allocated() >> 20} MiB onto the GPU")


if __name__ == "__main__":
    main()
