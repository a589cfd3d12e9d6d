"""Makes a DataLoader give only this peer's share of each epoch."""

import contextlib
import copy
import itertools
import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
)

import torch

from .. import _core
from .._sampler import Sampler
from .run import Run


@dataclass(frozen=True)
class Place:
    """Where the run is in its data once a batch has been trained on."""

    epochs: float = 0
    ends_epoch: bool = False
    # The epoch ends because this peer was away, and the others are further on.
    is_overtaken: bool = False


class SharedLoader:
    """Each pass is the rest of the run's epoch. Unknown attributes are the DataLoader's."""

    def __init__(self, loader: DataLoader[Any], run: Run, seed: int) -> None:
        # A copy keeps the loader's class and settings. DataLoader refuses to set these attributes.
        self.loader = copy.copy(loader)
        self.place = Place()
        self._run = run
        self._passes = 0
        self.indices = None
        if isinstance(loader.dataset, IterableDataset):
            changes: dict[str, object] = {"dataset": _Strided(loader.dataset)}
        else:
            self.indices = _SharedIndices(loader, run, seed)
            changes = {"sampler" if loader.batch_sampler is None else "batch_sampler": self.indices}
        vars(self.loader).update(changes, _iterator=None)

    def __getattr__(self, name: str) -> Any:
        if name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        if self.indices is None:
            raise TypeError("a stream of samples has no length.")
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        if self.indices is None:
            yield from self._stream()
            return
        self.open()
        self.indices.places.clear()
        for batch in self.loader:
            self.place = self.indices.places.popleft()
            yield batch
        if not self.place.ends_epoch:
            self.place = Place(self.indices.epochs(), ends_epoch=True)

    def open(self) -> None:
        """Finds this peer's place in the data. The run must have started."""
        if self.indices is not None:
            self.place = Place(self.indices.epochs())

    def _stream(self) -> Iterator[Any]:
        cast(_Strided, self.loader.dataset).begin_pass(self._passes, self._run)
        self._passes += 1
        yield from self.loader


class _Strided(IterableDataset[Any]):
    """A stream has no positions, so each peer reads all of it and keeps every nth sample."""

    def __init__(self, stream: IterableDataset[Any]) -> None:
        self._stream = stream
        self._rank, self._size = self._rank_in_group, self._group_size = 0, 1

    def begin_pass(self, epoch: int, run: Run) -> None:
        self._rank, self._size = run.started.rank, run.started.size
        self._rank_in_group, self._group_size = run.rank_in_group, run.group_size
        if hasattr(self._stream, "set_epoch"):
            self._stream.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        own = itertools.islice(self._stream, self._rank, None, self._size)
        # The ranks of a group must get equally many samples, or DDP would hang.
        return (it[self._rank_in_group] for it in zip(*[own] * self._group_size, strict=False))


class _SharedIndices:
    """Stands in for a loader's batch sampler.

    A plain shuffle is replaced by Rumor's. Any other sampler runs on every peer with the same seed,
    and the peers take turns at its result. So its order, weights or grouping are kept.
    """

    def __init__(self, loader: DataLoader[Any], run: Run, seed: int) -> None:
        self._run, self._seed = run, seed
        self._source: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._batch_size, self._drops_last = None, False
        if type(self._source) is BatchSampler:
            self._batch_size, self._drops_last = self._source.batch_size, self._source.drop_last
            self._source = self._source.sampler
        if not hasattr(self._source, "__len__"):
            raise _core.InvalidArgument(
                f"the sampler {type(self._source).__name__} has no length, so Rumor cannot share "
                "it out among the peers. Give it a __len__."
            )
        is_split_already = isinstance(self._source, DistributedSampler)
        self._size = len(self._source.dataset if is_split_already else self._source)
        self._shuffles = is_split_already or (
            isinstance(self._source, RandomSampler)
            and not self._source.replacement
            and self._size == len(self._source.data_source)
        )
        if len(self) == 0 or self._size < run.size:
            raise _core.InvalidArgument(
                f"an epoch of {self._size} is too short to give each of {run.size} peers a batch."
            )
        self._opened: tuple[object, Sampler] | None = None
        # A loader draws ahead. So a peer that joins may find the samplers in the next epoch, while
        # the others have yet to end the last one and evaluate. It must end that epoch with them.
        self._owes_epoch_end = False
        # One for each batch that the loader has drawn, and not yet handed out.
        self.places: deque[Place] = deque()

    def __len__(self) -> int:
        """The most batches that a peer gets in an epoch, if all peers are there and as fast."""
        ranks = self._run.size * self._run.group_size
        if self._drops_last and self._size // ranks < (self._batch_size or 1):
            return 0
        batches = math.ceil(self._size / ranks) / (self._batch_size or 1)
        return math.floor(batches) if self._drops_last else math.ceil(batches)

    def __iter__(self) -> Iterator[Any]:
        sampler = self._sampler()
        epoch = sampler.epoch
        if self._owes_epoch_end:
            self._owes_epoch_end = False
            self.places.append(Place(epoch, ends_epoch=True))
            # Any batch will do, because the run discards the first step of a peer that joins.
            size = self._batch_size
            yield (
                next(iter(self._source))
                if size is None
                else list(itertools.islice(self._source, size))
            )
            return
        items = iter(sampler) if self._shuffles else self._take_turns(sampler)
        if self._batch_size is not None:
            items = iter(BatchSampler(items, self._batch_size, self._drops_last))
        drawn = ((it, self.epochs()) for it in items)
        for current, following in itertools.pairwise(itertools.chain(drawn, [None])):
            assert current is not None
            epochs = self.epochs()
            if following is None:
                self.places.append(Place(epochs, ends_epoch=True, is_overtaken=epochs > epoch + 1))
            else:
                self.places.append(Place(min(current[1], epoch + 1 - 0.5 / self._size)))
            yield current[0]

    def epochs(self) -> float:
        """How many epochs lie behind the run. The other peers have had their turns too."""
        position, peers = self._position(self._sampler()), self._run.size
        if position % self._size == 0:
            return position // self._size - self._owes_epoch_end / (2 * self._size)
        end_of_epoch = (position // self._size + 1) * self._size
        return min(math.ceil(position / peers) * peers, end_of_epoch) / self._size

    def _sampler(self) -> Sampler:
        gossip = self._run.started
        if self._opened is None or self._opened[0] is not gossip:
            sampler = gossip.sampler(self._size, self._seed)
            position = round(gossip.notes["epochs"] * self._size)
            if position > 0 and not gossip.has_joined:
                sampler.load_state_dict({"size": self._size, "position": position})
            self._opened = gossip, sampler
            is_between_epochs = sampler.epoch > 0 and self._position(sampler) % self._size == 0
            self._owes_epoch_end = is_between_epochs and gossip.has_joined and not gossip.has_met
        return self._opened[1]

    @staticmethod
    def _position(sampler: Sampler) -> int:
        return sampler.state_dict()["position"]

    def _take_turns(self, sampler: Sampler) -> Iterator[Any]:
        with _seeded(self._seed + sampler.epoch):
            if hasattr(self._source, "set_epoch"):
                self._source.set_epoch(sampler.epoch)
            order = list(self._source)
        return (order[position % len(order)] for position in sampler._positions())


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Inside this block, every peer draws the same random numbers."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
