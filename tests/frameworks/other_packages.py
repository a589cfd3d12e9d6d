"""Optimizers and tensors of other packages, under a plain Gossip on every peer of a launch."""

import sys
from pathlib import Path

import accelerate
import opacus
import schedulefree
from torchao.quantization import Int8WeightOnlyConfig, quantize_, to_nf4

import rumor.torch
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "bindings"))
from python.cases import RANK, bits, case, loss_of, mlp, run_cases, train


@case
def schedule_free_trains():
    model, _ = mlp()
    optimizer = schedulefree.AdamWScheduleFree(model.parameters(), 0.02)
    optimizer.train()
    with rumor.torch.Gossip(model, optimizer) as gossip:
        train(model, optimizer, 300)
        assert gossip.stats()["disagreement"] < 0.02
        optimizer.eval()
        gossip.average()
    assert loss_of(model) < 0.002
    return bits(model)


@case
def a_stock_accelerator_starts_no_process_group_and_its_optimizer_gossips():
    accelerator = accelerate.Accelerator(gradient_accumulation_steps=2)
    assert not torch.distributed.is_initialized()
    model, optimizer = accelerator.prepare(*mlp())
    with rumor.torch.Gossip(model, optimizer) as gossip:
        for _ in range(6):
            with accelerator.accumulate(model):
                train(model, optimizer, 1)
        assert gossip.stats()["steps"] == 3


@case
def opacus_gossips():
    model, optimizer = mlp()
    model = opacus.GradSampleModule(model)
    optimizer = opacus.optimizers.DPOptimizer(
        optimizer, noise_multiplier=0.1, max_grad_norm=1, expected_batch_size=16
    )
    with rumor.torch.Gossip(model, optimizer) as gossip:
        train(model, optimizer, 100)
        assert gossip.stats()["steps"] == 100
        gossip.average()
    assert loss_of(model) < 0.05
    return bits(model)


@case
def torchao_bases_are_broadcast_and_stay_frozen():
    model = nn.ModuleDict({name: nn.Linear(128, 128) for name in ("nf4", "int8", "adapter")})
    model.nf4.weight = nn.Parameter(to_nf4(model.nf4.weight.detach()), requires_grad=False)
    quantize_(model.int8.requires_grad_(False), Int8WeightOnlyConfig())
    optimizer = torch.optim.SGD(model.adapter.parameters(), 0.1)
    with rumor.torch.Gossip(model, optimizer) as gossip:
        inputs = torch.randn(4, 128) + RANK
        train(model, optimizer, 3, lambda it: it.adapter(it.int8(inputs)).square().mean())
        assert gossip.averaged_state_dict().keys() == model.state_dict().keys()
        gossip.average()
    nf4, int8 = model.nf4.weight.get_original_weight(), model.int8(torch.eye(128))
    return bits({"nf4": nf4, "int8": int8, "adapter": model.adapter.weight})


run_cases()
