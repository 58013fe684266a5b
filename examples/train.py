"""An ordinary training script, which knows nothing of gpucap. It needs more than 4 GiB.

GPUCAP_LIMIT=4G LD_PRELOAD=build/libgpucap.so python examples/train.py
build/gpucap report
"""

import argparse

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(options.steps):
        tokens = torch.randint(model.config.vocab_size, (options.batch, 512), device="cuda")
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}", flush=True)


if __name__ == "__main__":
    main()
