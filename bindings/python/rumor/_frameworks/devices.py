"""Picks a GPU for each of the peers on one machine."""

import os

import torch


def local_rank() -> int | None:
    """This process's number among those that a launcher has started on its machine."""
    names = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
    return next((int(os.environ[it]) for it in names if it in os.environ), None)


def own_gpu() -> torch.device | None:
    """The GPU for this peer, if a launcher has started it."""
    number = local_rank()
    if number is None or not torch.cuda.is_available():
        return None
    return torch.device("cuda", number % torch.cuda.device_count())
