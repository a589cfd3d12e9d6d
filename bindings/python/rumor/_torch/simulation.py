"""Many PyTorch models that gossip in one process."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np
import numpy.typing as npt

import torch

from .. import _core
from .._arrays import Entry
from .._options import Options, Stats, native_options, stats_of
from .model import Model
from .optimizers import unwrap


def dirichlet_split(
    labels: torch.Tensor | npt.ArrayLike, peers: int, alpha: float, seed: int = 0
) -> list[torch.Tensor]:
    """The indices of each peer's samples, at least one each.

    Each class is divided in shares drawn from a Dirichlet distribution. The smaller `alpha`, the
    fewer classes a peer sees.
    """
    classes = np.asarray(labels.cpu() if isinstance(labels, torch.Tensor) else labels)
    if classes.ndim != 1 or not 1 <= peers <= len(classes):
        raise _core.InvalidArgument(
            f"labels of shape {list(classes.shape)} cannot be split among {peers} peers. "
            "Give one label per sample, and at least one sample per peer."
        )
    if not 1e-3 <= alpha <= 1e6:
        raise _core.InvalidArgument(f"alpha is {alpha}, but must be from 0.001 to 1e6.")
    random = np.random.default_rng(seed)
    shards: list[list[int]] = [[] for _ in range(peers)]
    for label in np.unique(classes):
        samples = random.permutation(np.flatnonzero(classes == label))
        ends = np.cumsum(random.dirichlet([alpha] * peers))[:-1] * len(samples)
        for shard, share in zip(shards, np.split(samples, ends.round().astype(int)), strict=True):
            shard += share.tolist()
    for shard in shards:
        if not shard:
            shard.append(max(shards, key=len).pop())
    return [torch.from_numpy(random.permutation(shard)) for shard in shards]


class Simulation:
    """A model and an optimizer for each peer, with the same bits as a real run.

        for model, batch in zip(models, batches):
            loss(model, batch).backward()
        simulation.step()

    All start from the first model's values unless `init="keep"`.
    """

    def __init__(
        self,
        models: Sequence[torch.nn.Module],
        optimizers: Sequence[torch.optim.Optimizer],
        **options: Unpack[Options],
    ) -> None:
        if not models or len(models) != len(optimizers):
            raise _core.InvalidArgument(
                f"there are {len(models)} models and {len(optimizers)} optimizers. "
                "Give one of each for every peer."
            )
        self._modules = list(models)
        self._optimizers = list(optimizers)
        self._models = [
            Model(it, [unwrap(own)]) for it, own in zip(models, optimizers, strict=True)
        ]
        self._buffer_rules = options.get("buffers", "")
        readings = [model.read() for model in self._models]
        with self._models[0].on_device(), self._moving_copies():
            native = native_options(options)
            self._models[0].cuda.configure(native, _core.BindingState())
            self._native = _core.Simulation([it.entries() for it in readings], native)
        for model, reading in zip(self._models, readings, strict=True):
            model.accept(reading)
            model.mark_written(*_core.Role)
        self._reduces = native.reduces_gradients

    def step(self) -> None:
        """Steps every optimizer, clears its gradients, and runs one round."""
        self._follow()
        if self._reduces:
            self._reduce_gradients()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()
        for model in self._models:
            model.copies.on_step()
        with self._moving_copies():
            self._native.step()
        for rank, model in enumerate(self._models):
            model.after_call(self._native.stats(rank))

    def average(self) -> None:
        """Gives every model the same state dict, as `Gossip.average` does."""
        self._follow()
        with self._moving_copies():
            self._native.average()
        first = self._models[0].buffers(self._models[0].accepted.loose)
        for model in self._models:
            model.take_buffers(first)
            model.mark_written(*_core.Role)

    @torch.no_grad()
    def averaged_model(self) -> torch.nn.Module:
        """A new model with that mean. The peers keep their own."""
        mean = copy.deepcopy(self._modules[0])
        own = Model(mean, []).read().views
        readings = [model.accepted for model in self._models]
        buffers: list[list[Entry]] = [[] for _ in readings]
        for name, role in readings[0].roles.items():
            values = [it.views[name] for it in readings]
            if role == _core.Role.WEIGHT:
                own[name].copy_(torch.stack(values).mean(0, dtype=torch.float64))
            elif role == _core.Role.BUFFER:
                for rank, value in enumerate(values):
                    buffers[rank].append((name, value.clone() if rank else own[name], role))
        # The engine knows which buffers have a mean.
        options = native_options({"init": "keep", "buffers": self._buffer_rules})
        options.stream = self._models[0].cuda.stream()
        with self._models[0].on_device():
            _core.Simulation(buffers, options).average()
        return mean

    @torch.no_grad()
    def disagreement(self) -> float:
        """The peers' root-mean-square distance from their mean, as a share of its size."""
        apart = size = 0.0
        for name, role in self._models[0].accepted.roles.items():
            if role == _core.Role.WEIGHT:
                values = torch.stack(
                    [model.accepted.views[name] for model in self._models]
                ).double()
                apart += (values - values.mean(0)).square().sum().item() / len(values)
                size += values.mean(0).square().sum().item()
        return float((apart / (size or apart or 1)) ** 0.5)

    def stats(self, rank: int = 0) -> Stats:
        """A peer's totals so far. The byte counts cover only payloads."""
        return stats_of(self._native.stats(rank))

    @contextlib.contextmanager
    def _moving_copies(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for model in self._models:
                stack.enter_context(model.copies.following())
            yield

    def _follow(self) -> None:
        self._native.use_stream(self._models[0].cuda.stream())
        for rank, model in enumerate(self._models):
            if model.has_changed():
                raise _core.InvalidArgument(
                    f"a tensor of model {rank} was replaced, moved, frozen or unfrozen. "
                    "Make a new Simulation."
                )
            if model.take_loaded():
                self._native.resync(rank)

    @torch.no_grad()
    def _reduce_gradients(self) -> None:
        gradients = [model.gradients() for model in self._models]
        entries = [own.entries() for own in gradients]
        self._native.reduce_gradients(entries)
        held = [
            any(role == _core.Role.WEIGHT for _, _, role in weight)
            for weight in zip(*entries, strict=True)
        ]
        for own in gradients:
            own.hand_back(held)
