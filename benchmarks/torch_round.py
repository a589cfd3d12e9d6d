"""Times a ring peer's minmax8 round in in-place PyTorch operations, for gpu-check to print."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

BLOCK = 2048
Diff = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def encode(values: torch.Tensor, codes: torch.Tensor) -> Diff:
    """Leaves the codes in `values` too, as floats."""
    least, most = values.aminmax(dim=1, keepdim=True)
    scale = (most - least + 1e-7).reciprocal() * 255
    lowest = (most * scale).round() - 255
    return codes.copy_(values.mul_(scale).round_().sub_(lowest).clamp_(0, 255)), scale, lowest


def make_round(x: torch.Tensor) -> Callable[[], None]:
    p, work = x.clone(), torch.empty_like(x)
    replicas = [x.clone(), x.clone()]
    outgoing = torch.empty_like(x, dtype=torch.uint8)
    incoming = [encode(work.normal_(0, 0.01), outgoing.clone()) for _ in replicas]

    def run() -> None:
        for replica, (codes, scale, lowest) in zip(replicas, incoming, strict=True):
            replica.add_(work.copy_(codes).add_(lowest).div_(scale))
            x.add_(torch.sub(replica, p, out=work), alpha=1 / 3)
        _, scale, lowest = encode(torch.sub(x, p, out=work), outgoing)
        x.copy_(p.add_(work.add_(lowest).div_(scale)))

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--blocks", type=int, default=48_832)
    arguments = parser.parse_args()
    x = torch.randn(arguments.blocks, BLOCK, device=arguments.device)
    run = make_round(x)
    times = []
    for _ in range(9):
        x[0, 0].item()  # Waits for the device.
        start = time.perf_counter()
        run()
        x[0, 0].item()
        times.append(time.perf_counter() - start)
    print(f"PyTorch operations  {1000 * statistics.median(times):.3f} ms")


if __name__ == "__main__":
    main()
