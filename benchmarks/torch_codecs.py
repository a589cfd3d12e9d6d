"""The six tuned codecs in PyTorch operations, with the same rules and as tightly packed.

Each takes a matrix with a row a block, and returns a function that decodes what it has encoded.
`topk` keeps 16-bit indices, which is less work than Rumor's shorter ones.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Decode = Callable[[], Tensor]

BYTES = torch.arange(256)[:, None]
# What each byte stands for. A lookup is faster here than shifts and masks.
SIGNS = 1.0 - 2.0 * (BYTES >> torch.arange(8) & 1)
TRITS = torch.tensor([0.0, 0.0, -1.0, 1.0])[BYTES >> torch.tensor([6, 4, 2, 0]) & 3]


def unpack(table: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    return table.index_select(0, packed.view(-1).int()).view(len(scale), -1).mul_(scale)


def pack_ternary(values: Tensor, sent: Tensor) -> Tensor:
    codes = (values > 0).view(torch.uint8).add_(2).mul_(sent.view(torch.uint8))
    # A multiplication gathers the codes of four bytes in the top one.
    return codes.view(torch.int32).mul_(0x40100401).bitwise_right_shift_(24).to(torch.uint8)


def minmax8(values: Tensor) -> Decode:
    most = values.amax(1, keepdim=True)
    scale = 255 / (most - values.amin(1, keepdim=True) + 1e-7)
    lowest = (most * scale).round() - 255
    codes = (values * scale).round_().sub_(lowest).clamp_(0, 255).to(torch.uint8)
    return lambda: codes.float().add_(lowest).div_(scale)


def sign(values: Tensor) -> Decode:
    scale = values.abs().mean(1, keepdim=True)
    words = (values < 0).view(torch.int64).mul_(0x0102040810204080)
    packed = words.bitwise_right_shift_(56).to(torch.uint8)
    return lambda: unpack(SIGNS, packed, scale)


def twobit(values: Tensor) -> Decode:
    sizes = values.abs()
    level = torch.minimum(1.25 * sizes.mean(1, keepdim=True), sizes.amax(1, keepdim=True))
    packed = pack_ternary(values, sizes >= level)
    return lambda: unpack(TRITS, packed, level)


def terngrad(values: Tensor) -> Decode:
    sizes = values.abs()
    spread = (values - values.mean(1, keepdim=True)).square_().mean(1, keepdim=True).sqrt_()
    level = torch.minimum(2.5 * spread, sizes.amax(1, keepdim=True))
    packed = pack_ternary(values, sizes > torch.rand_like(values).mul_(level))
    return lambda: unpack(TRITS, packed, level)


def sketch(values: Tensor) -> Decode:
    blocks, folds = len(values), 32
    cells = values.shape[1] // folds
    seed = int(torch.randint(1 << 30, ()))

    def hashes() -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(seed)
        turns = torch.randint(cells, (blocks, folds, 1), generator=generator)
        bits = torch.randint(256, (values.numel() // 8,), generator=generator)
        places = (torch.arange(cells) + turns).bitwise_and_(cells - 1).view(blocks, -1)
        return places, SIGNS.index_select(0, bits).view(blocks, -1)

    places, signs = hashes()
    table = torch.zeros(blocks, cells).scatter_add_(1, places, signs.mul_(values)).div_(folds)

    def decode() -> Tensor:
        places, signs = hashes()
        return table.gather(1, places).mul_(signs)

    return decode


def topk(values: Tensor) -> Decode:
    indices = values.abs().topk(values.shape[1] // 100, sorted=False).indices
    kept, short = values.gather(1, indices), indices.short()
    return lambda: torch.zeros_like(values).scatter_(1, short.long(), kept)


RULES = {rule.__name__: rule for rule in [minmax8, twobit, terngrad, sketch, sign, topk]}
