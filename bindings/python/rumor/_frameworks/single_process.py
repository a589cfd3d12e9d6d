"""Importing this makes Accelerate treat each peer as a program by itself.

Accelerate starts a process group as soon as it sees a launcher's variables, and has no switch for
that. `TrainingArguments` does so long before Rumor's Trainer exists. So this hides the variables
while Accelerate looks at them, unless `machine_group` has started one for this machine.
"""

import functools
import os
from typing import Any

from accelerate.state import AcceleratorState, PartialState

import torch

from .._group import machine
from .devices import local_rank, own_gpu
from .run import Run

_LAUNCHER_VARIABLES = (
    "LOCAL_RANK",
    "WORLD_SIZE",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
)


def choose_writer(run: Run, *, saves_on_each_node: bool) -> None:
    """Accelerate and the Trainer let only process 0 write, so the run's writer gets that number."""
    rank = 0 if run.is_writer else max(run.rank, 1)
    local = (local_rank() or 0) if saves_on_each_node else rank
    for state in (PartialState._shared_state, AcceleratorState._shared_state):
        if state:
            state.update(process_index=rank, local_process_index=local)


_initialize = PartialState.__init__


@functools.wraps(_initialize)
def _initialize_alone(self: PartialState, cpu: bool = False, **kwargs: Any) -> None:
    if PartialState._shared_state or machine.has_started:
        _initialize(self, cpu, **kwargs)
        return
    gpu = None if cpu else own_gpu()
    hidden = {it: os.environ.pop(it) for it in _LAUNCHER_VARIABLES if it in os.environ}
    try:
        _initialize(self, cpu, **{**kwargs, "backend": None})
    finally:
        os.environ.update(hidden)
    if gpu and "ACCELERATE_TORCH_DEVICE" not in os.environ:
        torch.cuda.set_device(gpu)
        self.device = gpu


PartialState.__init__ = _initialize_alone
