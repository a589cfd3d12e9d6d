"""What the cases of this folder share, and what runs them."""

import hashlib
import json
import os
import sys
import traceback
from pathlib import Path

import torch
from torch import nn

RANK = int(os.environ.get("RUMOR_PEER", "peer0").removeprefix("peer"))
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def bits(state):
    state = state.state_dict() if isinstance(state, nn.Module) else state
    digest = hashlib.sha256()
    for name, tensor in state.items():
        values = tensor.detach().flatten().contiguous().view(torch.uint8).numpy()
        digest.update(f"{name} {tensor.dtype}".encode() + values.tobytes())
    return digest.hexdigest()


def mlp():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.05)


def loss_of(model):
    inputs = torch.randn(16, 8)
    return nn.functional.mse_loss(model(inputs), inputs[:, :1] / 2)


def train(model, optimizer, steps, loss_of=loss_of):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def run_cases():
    results = {}
    for name, function in CASES.items():
        torch.manual_seed(RANK)
        try:
            results[name] = {"value": function()}
        except BaseException:
            results[name] = {"error": traceback.format_exc()}
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(results))
