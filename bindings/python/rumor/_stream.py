"""Makes a `Peer` or a `Simulation` follow PyTorch, if its arrays are PyTorch's CUDA tensors."""

import sys
from collections.abc import Callable, Iterable

from . import _core
from ._arrays import Entry


def follow_torch(entries: Iterable[Entry], options: _core.Options) -> Callable[[], int]:
    """Returns a function that gives the stream for the next call. The option `stream` fixes it."""
    fixed = options.stream
    if sys.modules.get("torch") is None or "stream" in options.keep_defaults:
        return lambda: fixed
    from ._torch.cuda import CudaFollower, gpu_of

    follower = CudaFollower(gpu_of(array for _, array, _ in entries))
    follower.configure(options, _core.BindingState())
    return follower.stream
