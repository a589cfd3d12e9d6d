"""The ways of training in the language race. Each wraps one peer's model and optimizer.

Each yields the function that gives a batch's loss.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Unpack

import torch.distributed as dist
from contenders import load, mean_of
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import rumor.torch
import torch
from torch import nn

Forward = Callable[[torch.Tensor], torch.Tensor]
PATIENCE = timedelta(minutes=5)


def gossip(
    model: nn.Module, optimizer: torch.optim.Optimizer, **options: Unpack[rumor.Options]
) -> Iterator[Forward]:
    with rumor.torch.Gossip(model, optimizer, **options) as peer:
        yield model
        peer.mean(0)


def ddp(model: nn.Module, optimizer: torch.optim.Optimizer, rank: int = 0) -> Iterator[Forward]:
    """With a rank, it compresses the gradients with PowerSGD."""
    dist.init_process_group("gloo", timeout=PATIENCE)
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1000, init_sync=False)
    if rank:
        state = powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    yield wrapped
    dist.barrier()


def local_sgd(model: nn.Module, optimizer: torch.optim.Optimizer, every: int) -> Iterator[Forward]:
    dist.init_process_group("gloo", timeout=PATIENCE)
    steps = 0

    def average(*_: object) -> None:
        nonlocal steps
        steps += 1
        if steps % every == 0:
            load(model, mean_of(model))

    optimizer.register_step_post_hook(average)
    yield model
    dist.barrier()


def split_evenly(model: nn.Module, count: int) -> list[nn.ParameterList]:
    fragments = [nn.ParameterList() for _ in range(count)]
    for parameter in sorted(model.parameters(), key=torch.Tensor.numel, reverse=True):
        min(fragments, key=lambda it: sum(map(torch.Tensor.numel, it))).append(parameter)
    return fragments


def streaming_diloco(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    every: int,
    fragments: int,
    delay: int,
    alpha: float,
    rate: float,
    momentum: float,
) -> Iterator[Forward]:
    """torchft sends float32 here, since its quantization needs a GPU."""
    import torchft
    from torchft.local_sgd import DiLoCo

    address = os.environ["HOST_ADDRESS"]
    store = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False)  # type: ignore[attr-defined]
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(PATIENCE),
        model.load_state_dict,
        model.state_dict,
        min_replica_size=int(os.environ["WORLD_SIZE"]),
        use_async_quorum=False,
        timeout=PATIENCE,
        quorum_timeout=PATIENCE,
        rank=0,
        world_size=1,
        store_addr=address,
        store_port=store.port,
        replica_id=f"peer{os.environ['RANK']}",
        hostname=address,
        heartbeat_interval=timedelta(seconds=2),
        init_sync=False,
    )
    parts = split_evenly(model, fragments)
    outer = [torch.optim.SGD(it.parameters(), rate, momentum, nesterov=True) for it in parts]
    options = {"fragment_sync_delay": delay, "fragment_update_alpha": alpha}
    with DiLoCo(manager, parts, optimizer, outer, every, use_bucketization=True, **options):
        yield model


CONTENDERS: dict[str, Callable[..., Any]] = {
    "rumor": contextlib.contextmanager(gossip),
    "ddp": contextlib.contextmanager(ddp),
    "local_sgd": contextlib.contextmanager(local_sgd),
    "torchft": contextlib.contextmanager(streaming_diloco),
}
