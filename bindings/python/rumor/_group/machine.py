"""Starts torch.distributed for one machine, and checks that a model suits its group."""

import os
import sys

import torch.distributed as dist

import torch

from .. import _core

# Whether `machine_group` has started torch.distributed.
has_started = False


def machine_group(backend: str | None = None) -> dist.ProcessGroup:
    """Starts torch.distributed with only the ranks that torchrun has started on this machine.

    Call it in place of `init_process_group`, and give the result to Gossip as `group`. DDP and
    FSDP2 then work inside the machine, and no machine's failure reaches another's ranks. With CUDA
    it also makes this rank's GPU the current one.
    """
    global has_started
    if dist.is_initialized():
        if has_started and dist.group.WORLD is not None:
            return dist.group.WORLD
        raise _core.InvalidArgument(
            "torch.distributed has been started already. Call machine_group() in place of "
            "init_process_group(), or give Gossip a group of your own."
        )
    if missing := {"RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"} - os.environ.keys():
        raise _core.InvalidArgument(
            f"machine_group() needs the ranks that torchrun starts, but {min(missing)} is not set."
        )
    rank, size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if torch.cuda.is_available():
        torch.cuda.set_device(rank % torch.cuda.device_count())
    store, world_rank, _ = next(dist.rendezvous("env://"))  # type: ignore[attr-defined]
    prefix = f"rumor/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{world_rank - rank}"
    own_store = dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
    backend = backend or ("nccl" if torch.cuda.is_available() else "gloo")
    dist.init_process_group(backend, store=own_store, rank=rank, world_size=size)
    has_started = True
    assert dist.group.WORLD is not None
    return dist.group.WORLD


def process_group_size() -> int:
    is_live = dist.is_available() and dist.is_initialized()
    return dist.get_world_size() if is_live else 1


def check_is_group(group: object) -> None:
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"group must be the torch.distributed group of this rank, not {group!r}. "
            "rumor.torch.machine_group() makes one."
        )


def check_model_suits(model: torch.nn.Module, group: dist.ProcessGroup | None) -> None:
    """Refuses a wrapper that averages gradients with any other processes than the group's."""
    check_is_group(group)
    fsdp = sys.modules.get("torch.distributed.fsdp")
    for module in model.modules():
        if fsdp and isinstance(module, fsdp.FullyShardedDataParallel):
            raise _core.InvalidArgument(
                "the model is wrapped in FullyShardedDataParallel, which hides its parameters. "
                "Shard it with FSDP2's fully_shard, and give Gossip its ranks as group=."
            )
        if not isinstance(module, torch.nn.parallel.DistributedDataParallel):
            continue
        ranks = sorted(dist.get_process_group_ranks(module.process_group))
        if group is None and len(ranks) > 1:
            raise _core.InvalidArgument(
                "the model is wrapped in DistributedDataParallel, whose replicas gossip would pull "
                "apart. Give Gossip its ranks as group=, which makes them one peer. Or remove the "
                "wrapper, and each rank is a peer."
            )
        if group is not None and ranks != (own := sorted(dist.get_process_group_ranks(group))):
            raise _core.InvalidArgument(
                f"DistributedDataParallel spans the ranks {ranks}, but the group has {own}."
            )
