"""The small GPT of the language benchmarks, and the text that it learns."""

import functools
import gzip
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch.nn.functional as F

import torch
from torch import nn

DICTIONARY = Path(__file__).resolve().parents[2] / "data/gcide/gcide.dict.dz"
VOCABULARY = 128
CONTEXT = 32
BATCH = 8
HEADS = 2
PAGE = 4096
PAGES_PER_HELD_OUT = 50
# Matrix products in bfloat16 are faster on a CPU that has it, and 4 times slower on others.
BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Recipe:
    """The model and its optimizer, which are the same for every method."""

    width: int = 64
    layers: int = 2
    steps: int = 3000
    lr: float = 6e-3

    def optimizer(self, parameters: list[torch.Tensor]) -> torch.optim.AdamW:
        return torch.optim.AdamW(parameters, self.lr, (0.9, 0.95), weight_decay=0.1, fused=True)

    def rate_at(self, step: int) -> float:
        warm_up = (step + 1) / 100
        return self.lr * min(warm_up, math.cos(math.pi / 2 * step / self.steps) ** 2)


class Corpus:
    """The dictionary as ASCII, with its white space collapsed and its source tags removed."""

    def __init__(self) -> None:
        words = gzip.decompress(DICTIONARY.read_bytes()).replace(b"[1913 Webster]", b"").split()
        text = np.frombuffer(b" ".join(words), np.uint8).clip(max=VOCABULARY - 1)
        pages = text[: len(text) // PAGE * PAGE].reshape(-1, PAGE)
        held_out = np.arange(len(pages)) % PAGES_PER_HELD_OUT == 0
        self.pages = pages[~held_out]
        windows = np.lib.stride_tricks.sliding_window_view(pages[held_out], CONTEXT + 1, axis=1)
        self.held_out = torch.tensor(windows[:, ::200].reshape(-1, CONTEXT + 1)).long()

    def batch(self, seed: int, rank: int, step: int) -> torch.Tensor:
        random = np.random.default_rng([seed, rank, step])
        page = random.integers(len(self.pages), size=(BATCH, 1))
        start = random.integers(PAGE - CONTEXT, size=(BATCH, 1))
        return torch.tensor(self.pages[page, start + np.arange(CONTEXT + 1)]).long()


def norm(x: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x, x.shape[-1:])


class Block(nn.Module):
    """Queries and keys are normalised, which keeps a high learning rate stable."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.expand = nn.Linear(width, 4 * width, bias=False)
        self.shrink = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.attend(norm(x)).view(-1, CONTEXT, 3 * HEADS, x.shape[-1] // HEADS)
        queries, keys, values = heads.chunk(3, dim=2)
        by_head = [it.transpose(1, 2) for it in (norm(queries), norm(keys), values)]
        # Written out, this compiles to faster code on a CPU than PyTorch's fused attention.
        scores = by_head[0] @ by_head[1].mT / math.sqrt(heads.shape[-1])
        attended = (scores + torch.full((CONTEXT, CONTEXT), -1e4).triu(1)).softmax(-1) @ by_head[2]
        x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
        result: torch.Tensor = x + self.shrink(self.expand(norm(x)).relu_())
        return result


class Gpt(nn.Module):
    def __init__(self, recipe: Recipe, seed: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, recipe.width)
        self.positions = nn.Embedding(CONTEXT, recipe.width)
        self.blocks = nn.Sequential(*(Block(recipe.width) for _ in range(recipe.layers)))
        self.head = nn.Linear(recipe.width, VOCABULARY, bias=False)
        generator = torch.Generator().manual_seed(seed)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.04, generator=generator)

    def compile_for_training(self) -> None:
        """Nearly halves the time of a step, for batches of one size."""
        self.compile(dynamic=False, options={"cpp_wrapper": True, "size_asserts": False})

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Returns the loss, in nats per byte."""
        x = (self.tokens(windows[:, :-1]) + self.positions.weight).flatten(0, 1)
        with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
            return F.cross_entropy(self.head(norm(self.blocks(x))), windows[:, 1:].flatten())


@functools.cache
def corpus() -> Corpus:
    return Corpus()


@torch.no_grad()
def held_out_loss(recipe: Recipe, weights: torch.Tensor) -> float:
    model = Gpt(recipe, seed=0)
    nn.utils.vector_to_parameters(weights, model.parameters())
    windows = corpus().held_out
    return sum(len(it) * float(model(it)) for it in windows.split(64)) / len(windows)
