"""Runs ../gossip_cases.json on two peers. ../torch/gossip_cases_test.cpp does the same in C++."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rumor
import torch
from harness import ROOT
from torch import nn

CASES = json.loads((ROOT / "tests/bindings/gossip_cases.json").read_text())


def layer_with(values):
    layer = nn.Linear(3, 1, bias=False)
    layer.weight.data = torch.tensor([values], dtype=torch.float32)
    return layer


class User:
    """Has one method per action. Each step's gradient is 1, and the momentum is negligible."""

    def __init__(self, rank, options):
        self.rank, self.options = rank, options
        self.model = nn.ModuleDict({"a": layer_with([1, 2, 3])})
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1, momentum=1e-20)
        self.gossip = None

    def start(self):
        self.gossip = rumor.torch.Gossip(self.model, self.optimizer, **self.options)

    def start_without_optimizer(self):
        self.optimizer = None
        self.start()

    def step(self, gradient=1.0):
        if self.optimizer is None:
            return self.gossip.step()
        self.model.a.weight.grad = torch.full((1, 3), gradient)
        self.optimizer.step()

    def step_with_nan(self):
        self.step(float("nan"))

    def move(self):
        self.model.a.weight.data = self.model.a.weight.data.clone()

    def retype(self):
        self.model.a.weight.data = self.model.a.weight.data.half()

    def make_float64(self):
        self.model.double()

    def add_buffer(self):
        self.model.register_buffer("bank", torch.zeros(1))

    def add_sparse_buffer(self):
        self.model.register_buffer("bank", torch.tensor([0, self.rank + 1.0]).to_sparse())

    def grow_buffer(self):
        self.model.bank.resize_(2 + self.rank).fill_(5)

    def add_buffer_to_weights(self):
        self.model.a.weight.data += self.model.bank.to_dense().sum()

    def average(self):
        self.gossip.average()

    def add_rank(self):
        self.model.a.weight.data += self.rank

    def replace(self):
        self.model.a = layer_with([0.125, 1.75, 64])

    def retarget_optimizer(self):
        self.optimizer.param_groups[0]["params"][0] = self.model.a.weight

    def optimize_outsider(self):
        self.optimizer.param_groups[0]["params"].append(torch.ones(2, requires_grad=True))

    def freeze(self):
        self.model.a.weight.requires_grad_(False)

    def unfreeze(self):
        self.model.a.weight.requires_grad_(True)

    def tie(self):
        self.model.b = layer_with([0, 0, 0])
        self.model.b.weight.data = self.model.a.weight.data

    def forward(self):
        self.loss = self.model.a.weight.square().sum()

    def forward_until_stopped(self):
        self.gossip.stop()
        with contextlib.suppress(rumor.Stopped):
            while True:
                self.forward()
                self.gossip.step()

    def backward(self):
        self.loss.backward()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(tmp_path, processes, case):
    topology = processes.topology(tmp_path / "topology.yaml", "ab")
    finished = threading.Barrier(2)

    def play(rank):
        options = {"topology": topology, "name": "ab"[rank], "token": "secret", "codec": "minmax4"}
        user, error = User(rank, options), ""
        try:
            for action in case["actions"]:
                getattr(user, action)()
        except RuntimeError as raised:
            error = str(raised)
        finally:
            finished.wait()
        if "error" in case:
            assert case["error"] in error
        else:
            assert (error, user.model.a.weight.tolist()) == ("", [case["weights"]])
            assert user.gossip.stats()["parameters"] == case.get("parameters", 3)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(play, range(2)))
