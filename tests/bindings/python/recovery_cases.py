"""Cases on checkpoints, stopping and NaN, of the kind in training_cases.py."""

import io

import pytest

import rumor
import torch
from python.cases import RANK, bits, case, loss_of, mlp, train
from rumor.torch import Gossip
from torch import nn


@case
def forty_steps_equal_twenty_and_twenty():
    def train_to(end, saved=None):
        torch.manual_seed(end + RANK * 100 if saved else 0)
        model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 1))
        optimizer = torch.optim.Adam(model.parameters())
        with Gossip(model, optimizer) as gossip:
            if saved:
                gossip.load_state_dict(torch.load(io.BytesIO(saved)))
            for step in range(gossip.stats()["progress"], end):
                torch.manual_seed(step * 4 + RANK)
                train(model, optimizer, 1)
            torch.save(gossip.state_dict(), file := io.BytesIO())
            gossip.mean(0)
        return bits(model), file.getvalue()

    assert train_to(40, train_to(20)[1])[0] == train_to(40)[0]


@case
def stop_raises_on_every_peer_after_one_round():
    model, optimizer = mlp()
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 5)
        if RANK == 2:
            gossip.stop()
        with pytest.raises(rumor.Stopped):
            train(model, optimizer, 100)
        assert gossip.state_dict()["peer"].numel() > 0
    return gossip.stats()["progress"]


@case
def nan_is_cleared_from_the_optimizer_and_reaches_no_one():
    model, _ = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 3)
        train(model, optimizer, 1, lambda it: loss_of(it) * (torch.nan if RANK == 1 else 1))
        train(model, optimizer, 15)
        assert gossip.stats()["rollbacks"] == (RANK == 1)
        assert all(it.isfinite().all() for it in model.parameters())
        return gossip.gather([gossip.rank])


@case
def a_jump_is_undone_with_its_momentum_and_reaches_no_one():
    for algorithm in ["low_precision", "allreduce"]:
        model, _ = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        with Gossip(model, optimizer, algorithm=algorithm) as gossip:
            train(model, optimizer, 3)
            train(model, optimizer, 1, lambda it: loss_of(it) * (1e7 if RANK == 1 else 1))
            train(model, optimizer, 30)
            assert gossip.stats()["jumps"] == (RANK == 1 and algorithm == "low_precision")
            assert gossip.mean(loss_of(model).item()) < 0.1
