"""lengths.py FAMILY STEPS SHORTEST LONGEST: trains on sequences of varying length."""

import random
import sys

import torch
from models import FAMILIES, train_step


def main() -> None:
    family = FAMILIES[sys.argv[1]]
    steps, shortest, longest = map(int, sys.argv[2:])
    with torch.device("meta"):
        model = family.model(width=512, layers=4)
    model.to_empty(device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)
    for _ in range(steps):
        train_step(model, optimizer, family.batch(32, lengths.randint(shortest, longest)))


if __name__ == "__main__":
    main()
