"""Small real models with batches to match, built from configurations so that nothing is downloaded.

The weights are random, and on the simulated GPU the kernels compute nothing. Only the pattern of
allocations is true to life.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers

VOCABULARY = 4096
POSITIONS = 1024
HEAD_SIZE = 64
CLASSES = 10

Batch = dict[str, torch.Tensor]


def _transformer_shape(width: int, layers: int) -> dict[str, int]:
    return {
        "vocab_size": VOCABULARY,
        "max_position_embeddings": POSITIONS,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // HEAD_SIZE,
    }


def gpt2(width: int = 256, layers: int = 2) -> torch.nn.Module:
    config = transformers.GPT2Config(
        **_transformer_shape(width, layers), bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


def llama(width: int = 256, layers: int = 2) -> torch.nn.Module:
    config = transformers.LlamaConfig(
        **_transformer_shape(width, layers), intermediate_size=3 * width
    )
    return transformers.LlamaForCausalLM(config)


def bert(width: int = 256, layers: int = 2) -> torch.nn.Module:
    config = transformers.BertConfig(
        **_transformer_shape(width, layers), intermediate_size=4 * width
    )
    return transformers.BertForMaskedLM(config)


def resnet(width: int = 256, layers: int = 2) -> torch.nn.Module:
    config = transformers.ResNetConfig(
        hidden_sizes=[width // 2, width], depths=[layers, layers], num_labels=CLASSES
    )
    return transformers.ResNetForImageClassification(config)


def tokens(size: int = 4, length: int = 128) -> Batch:
    ids = torch.randint(VOCABULARY, (size, length))
    return {"input_ids": ids, "labels": ids}


def images(size: int = 4, side: int = 64) -> Batch:
    return {
        "pixel_values": torch.rand(size, 3, side, side),
        "labels": torch.randint(CLASSES, (size,)),
    }


@dataclass(frozen=True)
class Family:
    model: Callable[..., torch.nn.Module]
    batch: Callable[..., Batch]


FAMILIES = {
    "gpt2": Family(gpt2, tokens),
    "llama": Family(llama, tokens),
    "bert": Family(bert, tokens),
    "resnet": Family(resnet, images),
}


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    """Takes one step on a batch that is still on the host, and returns the loss."""
    device = next(model.parameters()).device
    loss = model(**{name: tensor.to(device) for name, tensor in batch.items()}).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())
