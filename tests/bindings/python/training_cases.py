"""Training loops that every peer of a launch runs, one after another.

Each case asserts what one peer can see. What it returns must be the same on all peers.
"""

import copy
import io
import warnings

import pytest
from torch.utils.data import DataLoader, TensorDataset

import rumor
import torch
from python.cases import RANK, bits, case, loss_of, mlp, train
from rumor.torch import Gossip
from torch import nn


def assert_close_to_the_others(gossip, tensor):
    """Gossip alone must bring it there: no optimizer step, no average."""
    for _ in range(30):
        gossip.step()
    mean = torch.tensor(gossip.mean(tensor.flatten().float()))
    unit = torch.finfo(tensor.dtype).eps
    torch.testing.assert_close(tensor.flatten().float(), mean, atol=1e-4, rtol=unit)


@case
def tied_weights_are_sent_once():
    model = nn.Sequential(nn.Embedding(512, 64), nn.Linear(64, 512, bias=False))
    model[1].weight = model[0].weight
    model.alias = nn.Parameter(model[0].weight.data)
    optimizer = torch.optim.SGD([model[0].weight], lr=0.1)
    with Gossip(model, optimizer) as gossip:
        before = gossip.stats()["bytes_sent"]
        train(model, optimizer, 10, lambda it: it(torch.randint(512, (9,))).square().mean())
        assert 1 < (gossip.stats()["bytes_sent"] - before) / (10 * 2 * 512 * 64) < 1.03
        gossip.average()
    assert model[1].weight is model[0].weight
    return bits(model)


@case
def unused_and_frozen_parameters_stay_as_broadcast():
    model, _ = mlp()
    model.unused = nn.Parameter(torch.randn(2048))
    model.frozen = nn.Parameter(torch.randn(100_000), requires_grad=False)
    optimizer = torch.optim.AdamW(model.parameters())
    with Gossip(model, optimizer) as gossip:
        start = bits({"unused": model.unused, "frozen": model.frozen})
        before = gossip.stats()["bytes_sent"]
        train(model, optimizer, 10)
        assert gossip.stats()["bytes_sent"] - before < 10 * 2 * 1000
        assert bits({"unused": model.unused, "frozen": model.frozen}) == start
        gossip.average()
        assert gossip.stats()["bytes_sent"] - before < 100_000
    return start


@case
def a_layer_frozen_after_wrapping_may_come_back():
    model, optimizer = mlp()
    with Gossip(model, optimizer) as gossip:
        for trainable in [False, True, False, True]:
            model[0].requires_grad_(trainable)
            train(model, optimizer, 3)
        assert_close_to_the_others(gossip, model[0].weight)


@case
def batch_norm_statistics_are_averaged_and_never_quantized():
    model = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 1))
    model.register_buffer("mask", torch.tensor([True, RANK == 0]))
    model.register_buffer("cache", torch.zeros(RANK + 1), persistent=False)
    shadow = nn.BatchNorm1d(8)
    model.register_forward_pre_hook(lambda _, inputs: (shadow(*inputs), None)[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 5 + RANK)
        model.cache = torch.zeros(99)
        assert torch.equal(model[0].running_var, shadow.running_var)
        mean = torch.tensor(gossip.mean(shadow.running_var))
        gossip.average()
    assert torch.equal(model[0].running_var, mean)
    assert model[0].num_batches_tracked.dtype == torch.int64
    assert model[0].num_batches_tracked == 5
    return bits(model)


@case
def accumulation_and_schedulers_give_one_round_an_optimizer_step():
    model, optimizer = mlp()
    first = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    with Gossip(model, optimizer) as gossip, warnings.catch_warnings(action="error"):
        second = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for _ in range(4):
            for _ in range(3):
                loss_of(model).backward()
            optimizer.step()
            optimizer.zero_grad()
            first.step()
            second.step()
        assert gossip.stats()["steps"] == 4
        assert optimizer.param_groups[0]["lr"] == 0.05 / 4**4
    train(model, optimizer, 1)
    assert gossip.stats()["steps"] == 4


@case
def a_subclassed_optimizer_steps_once_even_after_an_exception():
    class Subclass(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model, _ = mlp()
    optimizer = Subclass(model.parameters(), lr=0.05)
    with Gossip(model, optimizer) as gossip:
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        train(model, optimizer, 5)
        assert gossip.stats()["steps"] == 5


@case
def several_optimizers_share_a_manual_step():
    model, _ = mlp()
    optimizers = [
        torch.optim.SGD(model[0].parameters(), 0.1),
        torch.optim.Adam(model[2].parameters(), 0.01),
    ]
    with Gossip(model) as gossip:
        for _ in range(100):
            model.zero_grad()
            loss_of(model).backward()
            for optimizer in optimizers:
                optimizer.step()
            gossip.step()
        gossip.average()
        assert gossip.mean(loss_of(model)) < 0.01
    return bits(model)


@case
def a_compiled_model_and_step_gossip_beside_eager_ones():
    model, optimizer = mlp()
    backend = {0: "inductor", 1: "aot_eager"}.get(RANK)
    runner = torch.compile(model, backend=backend) if backend else model
    with Gossip(runner, optimizer) as gossip:

        def step():
            optimizer.zero_grad()
            loss_of(runner).backward()
            optimizer.step()

        step = torch.compile(step, backend=backend) if RANK == 1 else step
        for _ in range(60):
            step()
        assert gossip.stats()["steps"] == 60
        assert gossip.averaged_state_dict().keys() == runner.state_dict().keys()
        gossip.average()
        assert gossip.mean(loss_of(runner)) < 0.02
    return bits(model)


@case
def a_grad_scaler_may_skip_a_step_on_one_peer():
    results = []
    for fused in [False, True]:
        model, _ = mlp()
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler("cpu")
        with Gossip(model, optimizer) as gossip:
            for step in range(6):
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16):
                    loss = loss_of(model) * (torch.inf if (RANK, step) == (1, 2) else 1)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            gossip.average()
            assert gossip.stats()["steps"] == (5 if RANK == 1 and not fused else 6)
            assert gossip.stats()["rollbacks"] == 0
        results.append(bits(model))
    return results


@case
def types_shapes_and_memory_formats_may_be_mixed():
    model = nn.Module()
    model.conv = nn.Conv2d(3, 4, 3)
    model.scalar = nn.Parameter(torch.randn(()))
    model.empty = nn.Parameter(torch.empty(0, 3))
    model.also_empty = nn.Parameter(torch.empty(0, 3))
    model.single = nn.Parameter(torch.randn(3000))
    model.float16 = nn.Parameter(torch.randn(3000).half())
    model.bfloat = nn.Parameter(torch.randn(3000).bfloat16())
    if RANK == 2:
        model.conv.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def loss_of(model):
        return sum((it.float() - RANK / 4).square().sum() for it in model.parameters())

    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 3, loss_of)
        for tensor in [model.conv.weight, model.scalar, model.float16, model.bfloat]:
            assert_close_to_the_others(gossip, tensor)
        preview = gossip.averaged_state_dict()
        gossip.average()
    assert bits(preview) == bits(model)
    assert model.conv.weight.is_contiguous(memory_format=torch.channels_last) == (RANK == 2)
    return bits(model)


@case
def peers_with_0_10_50_and_100_steps_end_with_the_same_bits():
    model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, [0, 10, 50, 100][RANK])
        gossip.average()
        assert gossip.stats()["rounds"] == 100
    return bits(model)


@case
def loaded_weights_are_kept_exactly():
    for dtype in [torch.float32, torch.bfloat16]:
        model = mlp()[0].to(dtype)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        with (
            Gossip(model, optimizer, codec="minmax4", interval=2) as gossip,
            torch.random.fork_rng(),
        ):
            train(model, optimizer, 3, lambda it, kind=dtype: it(torch.randn(4, 8).to(kind)).sum())
            optimizer.zero_grad()
            torch.manual_seed(99)
            saved = mlp()[0].to(dtype)
            model.load_state_dict(saved.state_dict())
            for _ in range(4):
                optimizer.step()
                assert bits(model) == bits(saved)
            saved[2].reset_parameters()
            model[2].load_state_dict(saved[2].state_dict())
            optimizer.step()
            gossip.average()
            assert bits(model) == bits(saved)


@case
def weights_loaded_on_one_peer_are_published_exactly():
    model, _ = mlp()
    with Gossip(model) as gossip:
        gossip.step()
        if RANK == 3:
            model.load_state_dict(mlp()[0].state_dict())
        loaded = bits(model)
        gossip.step()
        assert bits(model) == loaded
        assert_close_to_the_others(gossip, model[0].weight)


@case
def moved_and_replaced_parameters_are_followed():
    model, _ = mlp()
    with Gossip(model) as gossip:
        model[0].weight.data = torch.randn(8, 16).t()
        assert_close_to_the_others(gossip, model[0].weight)
        model[2] = nn.Linear(16, 1)
        assert_close_to_the_others(gossip, model[2].weight)
        model.load_state_dict(mlp()[0].state_dict(), assign=True)
        assert_close_to_the_others(gossip, model[0].bias)


@case
def changes_that_cannot_be_followed_are_named():
    model, optimizer = mlp()
    with Gossip(model, optimizer) as gossip:
        old, model[0].bias = model[0].bias, nn.Parameter(torch.zeros(16))
        with pytest.raises(rumor.InvalidArgument, match=r'"0\.bias" was replaced'):
            optimizer.step()
        model[0].bias = old
        model.half()
        with pytest.raises(rumor.InvalidArgument, match=r'now weight "0\.weight" float16'):
            gossip.step()
        model.float()
        optimizer.add_param_group({"params": [nn.Parameter(torch.zeros(7))]})
        with pytest.raises(rumor.InvalidArgument, match=r"shape \[7\] that is not in the model"):
            optimizer.step()


@case
def the_average_can_be_evaluated_in_a_copy():
    model, optimizer = mlp()
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 5)
        own = bits(model)
        evaluator = copy.deepcopy(model)
        evaluator.load_state_dict(gossip.averaged_state_dict())
        assert bits(model) == own != bits(evaluator)
        mean = torch.tensor(gossip.mean(model[0].bias))
        torch.testing.assert_close(evaluator[0].bias, mean)

        # Neither the copy nor a saved model carries a live hook.
        before = gossip.stats()["bytes_sent"]
        train(model, optimizer, 1)
        assert gossip.stats()["bytes_sent"] - before < 2 * 4 * 161
        saved = io.BytesIO()
        torch.save(model, saved)
        assert b"rumor._" not in saved.getvalue()
        saved.seek(0)
        torch.load(saved, weights_only=False).load_state_dict(model.state_dict())
    return bits(evaluator)


@case
def autograd_and_autocast_notice_a_round():
    model = nn.Linear(8, 8)
    with Gossip(model, init="keep") as gossip, torch.autocast("cpu", torch.bfloat16):
        stale = model.weight.square().sum()
        before = model(torch.ones(8))
        gossip.step()
        assert not torch.equal(model(torch.ones(8)), before)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()


@case
def a_scripted_model_works():
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.script(mlp()[0])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 5)
        gossip.average()
    return bits(model)


@case
def data_loader_workers_may_fork_every_epoch():
    model, optimizer = mlp()
    data = TensorDataset(torch.randn(64, 8))
    with Gossip(model, optimizer) as gossip:
        for _ in range(4):
            for (inputs,) in DataLoader(data, 8, num_workers=2, multiprocessing_context="fork"):
                train(model, optimizer, 1, lambda it, batch=inputs: it(batch).square().mean())
        gossip.average()
        assert gossip.stats()["steps"] == 32
    return bits(model)


def gather_lists(gossip, values):
    """Each peer's list of small whole numbers, as a count of how often each was given."""
    counts = torch.bincount(torch.tensor(values), minlength=103) * gossip.size
    return [round(it) for it in gossip.mean(counts)]


@case
def a_sampler_gives_each_sample_once_per_epoch_and_resumes():
    model, optimizer = mlp()
    dataset = TensorDataset(torch.arange(103))
    with Gossip(model, optimizer) as gossip:
        sampler = gossip.sampler(dataset)
        loader = DataLoader(dataset, 8, sampler=sampler)
        epochs = []
        for epoch in range(2):
            sampler.set_epoch(epoch)
            share = len(sampler)
            epochs.append(torch.cat([batch for (batch,) in loader]).tolist())
            assert len(epochs[-1]) == share
            assert gather_lists(gossip, epochs[-1]) == [1] * 103
        assert set(epochs[0]) != set(epochs[1])
        next(iter(loader))
        whole, own = gossip.state_dict(), sampler.state_dict()
        rest = list(sampler)
        sampler.load_state_dict(own)
        assert list(sampler) == rest
        with pytest.raises(rumor.InvalidArgument, match="for 103 samples, but this data set has 9"):
            gossip.sampler(9).load_state_dict(own)
        with pytest.raises(TypeError, match="with a length, or a number, not generator"):
            gossip.sampler(it for it in rest)
    with Gossip(model, optimizer) as gossip:
        gossip.load_state_dict(whole)
        assert list(gossip.sampler(dataset)) == rest
        gossip.mean(0)  # A peer that left sooner would change the others' shares.


@case
def at_its_own_pace_a_slow_peer_skips_steps_and_its_scheduler_follows():
    model, optimizer = mlp()
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=150)
    with Gossip(model, optimizer, preset="wan") as gossip:
        # The slow peer takes its second step only once the others have taken all theirs.
        while gossip.stats()["progress"] < 150:
            train(model, optimizer, 1)
            gossip.step_scheduler(scheduler)
            if RANK == 2 and gossip.stats()["steps"] == 1:
                gossip.mean(0)
        if RANK != 2:
            gossip.mean(0)
        assert RANK != 2 or gossip.stats()["steps"] < 10
        assert scheduler.last_epoch == 150
        gossip.average()
        assert loss_of(model) < 0.1
    return bits(model)
