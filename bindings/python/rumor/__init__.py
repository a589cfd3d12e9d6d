"""Decentralized gossip training.

`rumor.torch.Gossip` makes a PyTorch loop gossip. `Peer` does the same for any arrays, and
`Simulation` runs all peers in one process.
"""

import importlib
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

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is imported on first use, so that Rumor works without it.
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
