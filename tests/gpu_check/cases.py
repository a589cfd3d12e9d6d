"""Checks the Python package on PyTorch's tensors on a device.

`simulation` runs its cases in this process. `processes` runs on each peer of a `rumor launch`.

To check more options, add them to OPTIONS. For another kind of case, write a function that asserts,
and yield it from `simulation_cases` or `process_cases`.
"""

import argparse
import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import rumor
import rumor.torch
import torch

Case: TypeAlias = tuple[str, Callable[[], None]]
Weights: TypeAlias = list[torch.Tensor]

# With each of these, peers on the device must get the bits that peers on the CPU get.
OPTIONS: list[rumor.Options] = [
    {},
    {"codec": "fp32", "overlap": False},
    {"codec": "minmax4", "interval": 3},
    {"codec": "minmax8:block=0"},
    {"algorithm": "choco", "codec": "sign"},
    {"algorithm": "choco", "codec": "topk"},
    {"algorithm": "pairwise", "codec": "minmax4", "interval": 2},
    {"interval": 2, "float_steps": 2, "state_memory": "host"},
    {"algorithm": "pairwise", "codec": "minmax4", "interval": 2, "state_memory": "host"},
    # These go through the host.
    {"codec": "fp16"},
    {"skew_correction": True},
    {"algorithm": "allreduce"},
]
# Whole blocks, a tail, and a tensor that is shorter than a vector.
SHAPES = [(96, 640), (2049,), (3,)]
STEPS = 8
CPU = torch.device("cpu")


def draw(rank: int, step: int, dtype: torch.dtype, device: torch.device) -> Weights:
    """A peer's first weights for step 0, and its update for each later step."""
    generator = torch.Generator().manual_seed(1000 * rank + step)
    scale = 0.01 if step else 1
    return [(scale * torch.randn(it, generator=generator)).to(dtype).to(device) for it in SHAPES]


def update(weights: Weights, rank: int, step: int) -> None:
    """Adds a step's update. On a GPU it is still pending when this returns.

    A round that does not wait for the caller's stream therefore reads the old weights.
    """
    device = weights[0].device
    changes = draw(rank, step, weights[0].dtype, device)
    if device.type == "cuda":
        delay = torch.ones(2048, 2048, device=device)
        torch.mm(delay, delay)
    for weight, change in zip(weights, changes, strict=True):
        weight += change


@contextlib.contextmanager
def on_stream(device: torch.device, *, side: bool) -> Iterator[None]:
    """Enters a new stream if `side` is true. Rumor must follow it by itself."""
    if not side or device.type != "cuda":
        yield
        return
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


def copies(weights: Weights) -> Weights:
    return [weight.cpu().clone() for weight in weights]


def assert_same_bits(got: Weights, expected: Weights) -> None:
    for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        wrong = int((ours.view(torch.uint8) != theirs.view(torch.uint8)).sum())
        assert not wrong, f"{wrong} bytes of tensor {index} differ from the CPU's"


def assert_runs_on(device: torch.device, stats: rumor.Stats) -> None:
    kernel = stats["kernel"]
    assert kernel.startswith("cuda") == (device.type == "cuda"), f"the kernel is {kernel}"


def simulate(
    device: torch.device, size: int, dtype: torch.dtype, options: rumor.Options
) -> list[Weights]:
    """Returns each peer's weights after the last step, followed by those after the average."""
    peers = [draw(rank, 0, dtype, device) for rank in range(size)]
    options = {**options, "init": "keep"}
    simulation = rumor.Simulation(peers, **options)
    for step in range(1, STEPS + 1):
        for rank, weights in enumerate(peers):
            update(weights, rank, step)
        simulation.step()
    assert_runs_on(device, simulation.stats())
    before = [copies(weights) for weights in peers]
    simulation.average()
    return [stepped + copies(weights) for stepped, weights in zip(before, peers, strict=True)]


def check_simulation(
    device: torch.device, dtype: torch.dtype, options: rumor.Options, *, side: bool = False
) -> None:
    with on_stream(device, side=side):
        got = simulate(device, 4, dtype, options)
    for ours, theirs in zip(got, simulate(CPU, 4, dtype, options), strict=True):
        assert_same_bits(ours, theirs)


def own_rank() -> int:
    return int(os.environ["LOCAL_RANK"])


def check_peer(device: torch.device, options: rumor.Options, *, side: bool = False) -> None:
    """A real peer must end with the bits of its place in a simulation on the CPU."""
    with on_stream(device, side=side):
        weights = draw(own_rank(), 0, torch.float32, device)
        own: rumor.Options = {**options, "init": "keep"}
        with rumor.Peer(weights, **own) as peer:
            for step in range(1, STEPS + 1):
                update(weights, peer.rank, step)
                peer.step()
            assert_runs_on(device, peer.stats())
            stepped = copies(weights)
            peer.average()
            got, rank, size = stepped + copies(weights), peer.rank, peer.size
    assert_same_bits(got, simulate(CPU, size, torch.float32, options)[rank])


def check_training(
    device: torch.device,
    options: rumor.Options,
    *,
    side: bool = False,
    group: torch.distributed.ProcessGroup | None = None,
) -> None:
    """Each peer's data shows only its own features, so only gossip can teach it the others."""
    size = int(os.environ["LOCAL_WORLD_SIZE"])
    torch.manual_seed(own_rank())
    with on_stream(device, side=side):
        model = torch.nn.Linear(2 * size, 1, bias=False).to(device)
        truth = torch.arange(1.0, 2 * size + 1, device=device)
        seen = torch.arange(2 * size, device=device) % size == own_rank()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
        with rumor.torch.Gossip(model, optimizer, group=group, **options) as gossip:
            for _ in range(100):
                inputs = torch.randn(64, 2 * size, device=device) * seen
                optimizer.zero_grad()
                (model(inputs).squeeze(1) - inputs @ truth).square().mean().backward()
                optimizer.step()
            assert_runs_on(device, gossip.stats())
            error = float((model.weight.detach() - truth).abs().max())
            gossip.average()
            gathered = gossip.gather(model.weight.detach().flatten().tolist())
    assert error < 0.05, f"a weight is off by {error}"
    assert len(gathered) == size, f"only {list(gathered)} are left"
    assert len(set(map(tuple, gathered.values()))) == 1, "the peers differ after average()"


def check_group(device: torch.device, options: rumor.Options) -> None:
    """NCCL takes one rank per GPU, so each peer is a group of one."""
    backend = "nccl" if device.type == "cuda" else "gloo"
    store = torch.distributed.HashStore()  # type: ignore[attr-defined]
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        check_training(device, options, group=torch.distributed.group.WORLD)
    finally:
        torch.distributed.destroy_process_group()


def check_memory_under_wan(device: torch.device) -> None:
    """PyTorch's allocator must see Rumor's memory, and at most one byte of it per parameter."""
    weights = [torch.randn(10_000_000, device=device)]
    before = torch.cuda.memory_allocated(device)
    with rumor.Peer(weights, preset="wan") as peer:
        for _ in range(20):
            weights[0] += 0.001 * torch.randn_like(weights[0])
            peer.step()
        used = torch.cuda.memory_allocated(device) - before
        peer.average()
    assert 0 < used <= len(weights[0]), f"Rumor holds {used} bytes on the GPU"


def simulation_cases(device: torch.device) -> Iterator[Case]:
    for options in OPTIONS:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            yield f"{options} {dtype}", partial(check_simulation, device, dtype, options)
        on_side = partial(check_simulation, device, torch.float32, options, side=True)
        yield f"{options} on a side stream", on_side


def process_cases(device: torch.device) -> Iterator[Case]:
    mixed = CPU if own_rank() == 1 else device
    yield "all on the device", partial(check_peer, device, {})
    yield "on a side stream", partial(check_peer, device, {}, side=True)
    for options in OPTIONS:
        yield f"{options} with one peer on the CPU", partial(check_peer, mixed, options)
    yield "training", partial(check_training, device, {})
    yield "training on a side stream", partial(check_training, device, {}, side=True)
    yield "training with one peer on the CPU", partial(check_training, mixed, {})
    yield "training as groups", partial(check_group, device, {})
    if device.type == "cuda":
        yield 'memory under preset="wan"', partial(check_memory_under_wan, device)
    yield "training under allreduce", partial(check_training, mixed, {"algorithm": "allreduce"})


def run_cases(cases: Sequence[Case], *, quiet: bool = False) -> int:
    """Runs them all, and returns the exit status. If `quiet`, it prints only the failures."""
    failed = 0
    for name, case in cases:
        try:
            case()
        except Exception:
            failed += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}")
        else:
            if not quiet:
                print(f"ok      {name}")
    if failed or not quiet:
        print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["simulation", "processes"])
    parser.add_argument("--device", type=torch.device, default="cuda")
    arguments = parser.parse_args()
    # The tensors are small, and on a busy machine PyTorch's threads mostly wait for each other.
    torch.set_num_threads(1)
    if arguments.kind == "simulation":
        return run_cases(list(simulation_cases(arguments.device)))
    return run_cases(list(process_cases(arguments.device)), quiet=own_rank() != 0)


if __name__ == "__main__":
    sys.exit(main())
