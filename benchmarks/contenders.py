"""The ways of training that the race compares. Each wraps one model and one optimizer."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import rumor.torch
import torch
from torch import nn

BATCH = 64
LOCAL_STEPS = 50


@dataclasses.dataclass
class Trainer:
    forward: Callable[[torch.Tensor], torch.Tensor]
    step: Callable[[], object]
    interval: Callable[[], int | None] = lambda: None


def mean_of(model: nn.Module) -> torch.Tensor:
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.all_reduce(flat)
    return flat.div_(dist.get_world_size())


def load(model: nn.Module, flat: torch.Tensor) -> None:
    parameters = list(model.parameters())
    for it, values in zip(parameters, flat.split([it.numel() for it in parameters]), strict=True):
        it.detach().copy_(values.view_as(it))


def alone(model: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Trainer]:
    yield Trainer(model, optimizer.step)


def ddp(model: nn.Module, optimizer: torch.optim.Optimizer, hook: str = "") -> Iterator[Trainer]:
    # gloo aborts if PowerSGD's buckets overlap, so it gets just one.
    wrapped = DistributedDataParallel(
        model, bucket_cap_mb=1000 if hook == "powersgd" else None, gradient_as_bucket_view=True
    )
    if hook == "fp16":
        wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    if hook == "powersgd":
        state = powerSGD_hook.PowerSGDState(None, 4, start_powerSGD_iter=2)
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    yield Trainer(wrapped, optimizer.step)


def local_sgd(model: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Trainer]:
    steps = 0

    def step() -> None:
        nonlocal steps
        optimizer.step()
        steps += 1
        if steps % LOCAL_STEPS == 0:
            load(model, mean_of(model))

    yield Trainer(model, step)


def hivemind_local(model: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Trainer]:
    """Its setting for slow links: local steps, and an average in float16 in the background."""
    import hivemind

    own = f"/ip4/{os.environ['HOST_ADDRESS']}/tcp/0"
    options = {"host_maddrs": [own], "nat_port_map": False, "start": True}
    first: Any = hivemind.DHT(**options) if dist.get_rank() == 0 else None
    addresses = [first and [str(it) for it in first.get_visible_maddrs()]]
    dist.broadcast_object_list(addresses)
    dht = first or hivemind.DHT(initial_peers=addresses[0], **options)
    wrapped = hivemind.Optimizer(
        dht=dht,
        run_id="race",
        optimizer=optimizer,
        batch_size_per_step=BATCH,
        target_batch_size=LOCAL_STEPS * BATCH * dist.get_world_size(),
        use_local_updates=True,
        delay_state_averaging=True,
        matchmaking_time=1.5,
        averaging_timeout=6,
        tracker_opts={"min_refresh_period": 0.2, "max_refresh_period": 0.5},
        state_averaging_compression=hivemind.compression.Float16Compression(),
        averager_opts={"request_timeout": 1},
    )
    dist.barrier()
    yield Trainer(model, wrapped.step)
    dist.barrier()
    wrapped.shutdown()
    dht.shutdown()


def gossip(
    model: nn.Module, optimizer: torch.optim.Optimizer, **options: Unpack[rumor.Options]
) -> Iterator[Trainer]:
    with rumor.torch.Gossip(model, optimizer, **options) as peer:
        yield Trainer(model, optimizer.step, lambda: peer.stats()["interval"])
        peer.mean(0)


@dataclasses.dataclass
class Contender:
    wrap: Callable[..., Iterator[Trainer]]
    # The steps to take before the clock starts, and then while it runs.
    untimed: int = 5
    timed: int = 70
    # If its result depends on the link, its accuracy is measured at 100 Mbit/s.
    adapts: bool = False

    def __call__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer
    ) -> contextlib.AbstractContextManager[Trainer]:
        return contextlib.contextmanager(self.wrap)(model, optimizer)


CONTENDERS = {
    "No communication": Contender(alone),
    "DDP": Contender(ddp, 2, 40),
    "DDP, fp16": Contender(functools.partial(ddp, hook="fp16"), 2, 40),
    "DDP, PowerSGD rank 4": Contender(functools.partial(ddp, hook="powersgd"), 5, 40),
    "Local SGD, every 50": Contender(local_sgd, 0, LOCAL_STEPS),
    "hivemind": Contender(hivemind_local, LOCAL_STEPS, 3 * LOCAL_STEPS, adapts=True),
    "Rumor": Contender(functools.partial(gossip, remainder="drop")),
    "Rumor, minmax4 at 6": Contender(
        functools.partial(gossip, codec="minmax4", interval=6, remainder="drop")
    ),
    "Rumor, minmax4 at auto": Contender(
        functools.partial(gossip, codec="minmax4", interval="auto", remainder="drop"),
        40,
        adapts=True,
    ),
    "Rumor, preset wan": Contender(functools.partial(gossip, preset="wan"), 40, adapts=True),
}
# These send the whole model at each step, so on a slow link a few steps are enough to time them.
HEAVY = {"DDP": 4, "DDP, fp16": 6, "Rumor": 15}
