"""Makes the engine use PyTorch's GPU memory and its current stream."""

import contextlib
from collections.abc import Iterable

import torch

from .. import _core


def gpu_of(arrays: Iterable[object]) -> torch.device | None:
    return next((it.device for it in arrays if isinstance(it, torch.Tensor) and it.is_cuda), None)


def on_device(gpu: torch.device | None) -> contextlib.AbstractContextManager[object]:
    """PyTorch hands over a CUDA tensor only while its device is the current one."""
    return torch.cuda.device(gpu) if gpu else contextlib.nullcontext()


class CudaFollower:
    """Tells the engine of the stream that was current at its last call, and allocates on that one.

    The engine may allocate on a thread of its own, where another stream is current.
    """

    def __init__(self, gpu: torch.device | None) -> None:
        self.gpu = gpu
        self._stream: torch.cuda.Stream | None = None

    def stream(self) -> int:
        if self.gpu is None:
            return 0
        self._stream = torch.cuda.current_stream(self.gpu)
        return int(self._stream.cuda_stream)

    def configure(self, options: _core.Options, binding: _core.BindingState) -> None:
        options.stream = self.stream()
        options.use_binding_state(binding)
        binding.use_allocator(self._allocate)

    def _allocate(self, size: int, device: int) -> tuple[torch.Tensor, int] | None:
        try:
            with torch.cuda.stream(self._stream):
                memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))
        except torch.cuda.OutOfMemoryError:
            return None
        return memory, memory.data_ptr()
