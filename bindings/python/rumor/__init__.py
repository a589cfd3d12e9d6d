"""Decentralized gossip training.

`rumor.torch.Gossip` makes a PyTorch loop gossip. `Peer` does the same for any arrays, and
`Simulation` runs all peers in one process.
"""

import importlib.util
import os
from typing import TYPE_CHECKING

from ._codec import Codec
from ._core import VERSION, Error, InvalidArgument, PeerFailure, Stopped
from ._custom import CustomCodec, register_codec
from ._options import Options, Stats
from ._peer import Peer
from ._sampler import Sampler
from ._simulation import Simulation

__all__ = [
    "Codec",
    "CustomCodec",
    "Error",
    "InvalidArgument",
    "Options",
    "Peer",
    "PeerFailure",
    "Sampler",
    "Simulation",
    "Stats",
    "Stopped",
    "register_codec",
]
__version__: str = VERSION

# `rumor launch` sets LOCAL_RANK, from which Accelerate alone would conclude that it must start DDP.
if (
    {"RUMOR_PEER", "LOCAL_RANK"} <= os.environ.keys()
    and "WORLD_SIZE" not in os.environ
    and importlib.util.find_spec("accelerate")
):
    importlib.import_module("._frameworks.single_process", __name__)

if TYPE_CHECKING:
    from . import accelerate as accelerate
    from . import huggingface as huggingface
    from . import lightning as lightning
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # These are imported on first use, so that Rumor works without their packages.
        if name in ("accelerate", "huggingface", "lightning", "torch"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
