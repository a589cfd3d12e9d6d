"""Times the tuned codecs beside the same rules in PyTorch operations, on one thread."""

import ctypes
import statistics
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch_codecs import RULES

import rumor
import torch


def noise(blocks: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((blocks, 2048), np.float32)


def keep_freed_memory() -> None:
    """Or page faults on its temporaries would be most of PyTorch's time."""
    trim_threshold, most_mappings = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


def medians(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """In ms, from interleaved runs."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(repeats):
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def compare(name: str, values: NDArray[np.float32], repeats: int) -> list[float]:
    """Rumor's times to encode and to decode, then PyTorch's."""
    codec, rule, tensor = rumor.Codec(name), RULES[name], torch.from_numpy(values)
    payload, decode = codec.encode(values), rule(tensor)
    errors = [
        np.square(decoded - values).mean()
        for decoded in (codec.decode(payload, values.shape), decode().numpy())
    ]
    if abs(errors[0] / errors[1] - 1) > 0.01:
        raise SystemExit(f"{name}: the two do not follow one rule; their errors are {errors}")
    ours = [lambda: codec.encode(values), lambda: codec.decode(payload, values.shape)]
    return medians([*ours, lambda: rule(tensor), decode], repeats)


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    large, small = noise(12_208), noise(512)
    print(
        "| Codec | Encode, decode (ms) | In PyTorch | Encode | Decode | Both | Both, on 1M values |"
    )
    print("|---" * 7 + "|")
    for name in RULES:
        times, cached = compare(name, large, 9), compare(name, small, 101)
        ratios = [times[2] / times[0], times[3] / times[1]]
        ratios += [sum(it[2:]) / sum(it[:2]) for it in (times, cached)]
        cells = ["{:.1f}, {:.1f}".format(*pair) for pair in (times[:2], times[2:])]
        cells += [f"{ratio:.1f}x" for ratio in ratios]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
