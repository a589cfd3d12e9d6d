"""Cases on choco, allreduce and codecs in Python, of the kind in training_cases.py."""

import copy

import numpy as np
import pytest

import rumor
import torch
from python.cases import RANK, bits, case, loss_of, mlp, train
from rumor.torch import Gossip
from torch import nn


@case
def allreduce_equals_one_large_batch_with_clipping_closures_or_neither():
    batches = torch.randn(6, 4, 16, 8, generator=torch.Generator().manual_seed(0))
    model, _ = mlp()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with Gossip(model, optimizer, algorithm="allreduce", codec="fp32") as gossip:
        twin = copy.deepcopy(model)
        alone = torch.optim.Adam(twin.parameters(), lr=0.01)
        for step, batch in enumerate(batches):
            for net, it, inputs in [(model, optimizer, batch[RANK]), (twin, alone, batch)]:

                def closure(net=net, it=it, inputs=inputs):
                    it.zero_grad()
                    net(inputs).square().mean().backward()

                if step % 3 == 0:
                    it.step(closure)
                    continue
                closure()
                if step % 3 == 1:
                    if net is model:
                        gossip.reduce_gradients()
                    nn.utils.clip_grad_norm_(net.parameters(), 0.01)
                it.step()
        assert gossip.stats()["alignments"] == 0
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    return bits(model)


@case
def a_sparse_embedding_sends_under_a_tenth_of_dense_twobit():
    rows = torch.randperm(3000, generator=torch.Generator().manual_seed(0))[:30]

    def bytes_of(sparse):
        table = nn.Embedding(3000, 768, sparse=sparse)
        optimizer = (torch.optim.SparseAdam if sparse else torch.optim.Adam)(table.parameters())
        touched = rows if sparse else torch.arange(3000)
        with Gossip(table, optimizer, algorithm="allreduce", codec="twobit") as gossip:
            start, before = table.weight.detach().clone(), gossip.stats()["bytes_sent"]
            train(table, optimizer, 2, lambda it: (it(touched) - RANK).square().mean())
            assert (table.weight != start).any(dim=1).nonzero().flatten().equal(touched.sort()[0])
            return gossip.mean(gossip.stats()["bytes_sent"] - before), bits(table)

    sparse, dense = bytes_of(True), bytes_of(False)
    assert sparse[0] < 0.1 * dense[0]
    return sparse


@case
def allreduce_gives_a_gradient_only_where_some_peer_has_one():
    model = nn.ModuleDict({"some": nn.Linear(8, 1).bfloat16(), "none": nn.Linear(8, 1)})
    model["table"] = nn.Embedding(9, 2, sparse=True)
    with Gossip(model, algorithm="allreduce", codec="fp32") as gossip:
        if RANK == 1:
            (model["some"].bias.sum() + model["table"](torch.tensor(3)).sum()).backward()
        gossip.reduce_gradients()
    assert model["some"].bias.grad.item() == 0.25
    assert model["table"].weight.grad.coalesce().indices().tolist() == [[3]]
    assert model["none"].bias.grad is None


@case
def allreduce_holds_with_loss_scales_that_differ_and_a_skipped_step():
    results = []
    for fused, clips in [(False, False), (True, False), (False, True)]:
        model, _ = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0 ** (4 + RANK))
        with Gossip(model, optimizer, algorithm="allreduce") as gossip:
            for step in range(5):
                optimizer.zero_grad()
                scaler.scale(loss_of(model) * (np.inf if (RANK, step) == (2, 1) else 1)).backward()
                if clips:
                    scaler.unscale_(optimizer)
                    gossip.reduce_gradients()
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
            assert gossip.stats()["steps"] == (4 if RANK == 2 else 5)
            assert gossip.stats()["alignments"] == 0
            last = bits(model)
            gossip.average()
            assert (bits(model) == last) == (RANK != 2)
        results.append(bits(model))
    return results


@case
def a_line_search_goes_alike_on_all_peers_even_after_an_early_reduce():
    model, _ = mlp()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        return loss

    with Gossip(model, optimizer, algorithm="allreduce", codec="fp32") as gossip:
        for _ in range(2):
            closure()
            gossip.reduce_gradients()
            optimizer.step(closure)
        assert gossip.stats()["alignments"] == 0
    return bits(model)


@case
def stop_ends_allreduce_at_one_step():
    model, optimizer = mlp()
    with Gossip(model, optimizer, algorithm="allreduce", codec="terngrad:shared=true") as gossip:
        train(model, optimizer, 3)
        if RANK == 1:
            gossip.stop()
        with pytest.raises(rumor.Stopped):
            train(model, optimizer, 100)
    return gossip.stats()["progress"], bits(model)


class HalfOfThem:
    def encode(self, values, random):
        start = random.integers(2)
        return bytes([start]) + values[start::2].astype(np.float16).tobytes()

    def decode(self, payload, count):
        values = np.zeros(count)
        values[payload[0] :: 2] = np.frombuffer(payload[1:], np.float16)
        return values


@case
def a_codec_in_python_trains_under_choco_and_allreduce():
    rumor.register_codec("half_of_them", HalfOfThem, gamma=0.3)
    results = []
    for algorithm in ("choco", "allreduce"):
        model, optimizer = mlp()
        with Gossip(model, optimizer, algorithm=algorithm, codec="half_of_them") as gossip:
            before = gossip.mean(loss_of(model).item())
            train(model, optimizer, 60)
            gossip.average()
            assert gossip.mean(loss_of(model).item()) < before / 10
        results.append(bits(model))
    return results
