"""Models and loops that DDP takes, and mistakes that must not pass in silence.

Each case asserts what one peer can see. What it returns must be the same on all peers.
"""

import contextlib
import copy
import io
import os
import tempfile

import pytest
from torch.nn.utils import parametrizations, prune

import rumor
import torch
from python.cases import RANK, bits, case, loss_of, mlp, train
from python.training_cases import assert_close_to_the_others
from rumor.torch import Gossip
from torch import nn


@contextlib.contextmanager
def logged():
    """Gives a function that returns what Rumor has logged so far inside this block."""
    with tempfile.TemporaryFile() as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lambda: os.pread(file.fileno(), 1 << 20, 0).decode()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def held_out_loss(model):
    inputs = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    return nn.functional.mse_loss(model(inputs), inputs[:, :1] / 2).item()


@case
def statistics_are_averaged_but_directions_masks_and_counters_are_the_first_peers():
    def fill(model, rank):
        model.level = torch.full((3,), rank + 2.0)
        model.axis = nn.functional.normalize(torch.tensor([[1.0, rank], [-rank, 2]]))
        model.keep = torch.tensor([1.0, 0, rank % 2])
        model.attention_mask = torch.tensor([0, -torch.inf if rank == 0 else 0.5])
        model.num_seen = torch.tensor(7.0 + rank)
        model.queue = torch.full((2,), rank + 0.5)
        model.mean_count = torch.tensor(float(rank))

    model, first = nn.Linear(1, 1), nn.Module()
    fill(first, 0)
    names = [name for name, it in vars(first).items() if torch.is_tensor(it)]
    for name in names:
        model.register_buffer(name, torch.zeros_like(getattr(first, name)))
    with Gossip(model, buffers="first for que*; mean for mean_count") as gossip:
        fill(model, RANK)
        gossip.average()
    first.level, first.mean_count = torch.full((3,), 3.5), torch.tensor(1.5)
    for name in names:
        assert torch.equal(getattr(model, name), getattr(first, name)), name


@case
def spectral_norm_survives_an_average():
    layers = [parametrizations.spectral_norm(nn.Linear(8, 8)) for _ in range(3)]
    model = nn.Sequential(*layers, parametrizations.spectral_norm(nn.Linear(8, 1)))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    with Gossip(model, optimizer) as gossip:
        train(model, optimizer, 60)
        for name, buffer in model.named_buffers():
            buffer *= (-1) ** RANK if name.endswith(("_u", "_v")) else 1
        before = gossip.mean(held_out_loss(model.eval()))
        gossip.average()
    assert held_out_loss(model) < 1.5 * before
    return bits(model)


@case
def a_frozen_teacher_that_the_loop_changes_ends_equal():
    student, optimizer = mlp()
    model = nn.ModuleList([student, copy.deepcopy(student).requires_grad_(False)])
    with Gossip(model, optimizer) as gossip:
        train(student, optimizer, 5)
        for teacher, weight in zip(model[1].parameters(), student.parameters(), strict=True):
            teacher.data.lerp_(weight.data, 0.5)
        own, preview = bits(model[1]), bits(gossip.averaged_state_dict())
        assert bits(model[1]) == own
        gossip.average()
    assert (bits(model[1]) == own) == (RANK == 0)
    assert bits(model) == preview
    return preview


@case
def frozen_tensors_that_differ_are_reported():
    model, _ = mlp()
    model.base = nn.Parameter(torch.randn(300_000), requires_grad=False)
    with logged() as log, Gossip(model, init="keep") as gossip:
        own = bits({"base": model.base})
        gossip.average()
        assert bits({"base": model.base}) == own
        assert RANK != 0 or 'frozen tensor "base" has other values' in log()
    with logged() as log, Gossip(model) as gossip:
        gossip.mean(0)
        assert RANK != 0 or 'sends 1.2 MB of frozen tensors, such as "base"' in log()
    with logged() as log, Gossip(model, init="keep") as gossip:
        gossip.average()
        assert "frozen" not in log()
        assert gossip.stats()["bytes_sent"] < 100_000


class MasterSGD(torch.optim.Optimizer):
    """Plain SGD, through master weights that it keeps in its state or in a list."""

    def __init__(self, parameters, in_state):
        super().__init__(parameters, {})
        self.weights = self.param_groups[0]["params"]
        self.masters = None if in_state else [it.detach().clone() for it in self.weights]

    @torch.no_grad()
    def step(self):
        for i, weight in enumerate(self.weights):
            master = (
                self.masters[i]
                if self.masters
                else self.state[weight].setdefault("copy", weight.clone())
            )
            weight.copy_(master.add_(weight.grad, alpha=-0.05))


@case
def master_weights_train_as_plain_sgd_does():
    ends = []
    for in_state in [None, True, False]:
        torch.manual_seed(RANK)
        model, optimizer = mlp()
        optimizer = optimizer if in_state is None else MasterSGD(model.parameters(), in_state)
        with Gossip(model, optimizer, codec="fp32") as gossip:
            train(model, optimizer, 20)
            train(model, optimizer, 1, lambda it: loss_of(it) * (torch.nan if RANK == 1 else 1))
            gossip.average()
            train(model, optimizer, 20)
            gossip.average()
        ends.append(nn.utils.parameters_to_vector(model.parameters()))
    torch.testing.assert_close(ends[1], ends[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(ends[2], ends[0], atol=1e-5, rtol=0)


@case
def wrapped_and_two_phase_optimizers_run_one_round_per_update():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, optimizer):
            self.optimizer = optimizer

        def step(self):
            self.optimizer.step()

    class TwoPhase(torch.optim.Optimizer):
        def __init__(self, optimizer):
            super().__init__(optimizer.param_groups, {})
            self.base = optimizer

        def step(self):
            self.base.step()

    for kind in [Wrapper, TwoPhase]:
        model, inner = mlp()
        outer = kind(inner)
        with Gossip(model, outer) as gossip:
            outer.step()
            train(model, inner, 2)
            assert gossip.stats()["steps"] == 3


@case
def weights_that_are_swapped_in_during_a_mean_reach_nobody():
    for options in [
        {},
        {"algorithm": "pairwise"},
        {"graph": "one_peer_exponential"},
        {"staleness": 2},
    ]:
        model = nn.Linear(8, 1, bias=False)
        nn.init.ones_(model.weight)
        with Gossip(model, **options) as gossip:
            for _ in range(20 if RANK == 0 else 5):
                gossip.step()
            trained = copy.deepcopy(model.state_dict())
            if RANK == 1:
                model.load_state_dict({"weight": torch.full((1, 8), 1.5)})
            else:
                model.weight.data.fill_(1.5)
            gossip.mean(0)
            assert model.weight.tolist() == [[1.5] * 8]
            assert trained["weight"].tolist() == [[1] * 8], options


@case
def a_load_on_one_peer_is_reported_and_one_on_all_is_not():
    for loaders, steps in [([0, 1, 2, 3], 20), ([2], 20), ([2], 0)]:
        model, optimizer = mlp()
        with Gossip(model, optimizer) as gossip, logged() as log:
            if RANK in loaders:
                model.load_state_dict(model.state_dict())
            train(model, optimizer, steps) if steps else gossip.average()
            assert ("loaded new weights at step 0" in log()) == (loaders == [RANK])
            gossip.mean(0)


@case
def identical_updates_are_reported():
    for options in [{}, {"algorithm": "allreduce"}, {"preset": "wan"}]:
        for seed in [0, RANK]:
            model, optimizer = mlp()
            with logged() as log, Gossip(model, optimizer, **options) as gossip:
                torch.manual_seed(seed)
                train(model, optimizer, 3)
                gossip.average()
                assert ("first gradient is identical" in log()) == (gossip.mean(seed) == 0)


@case
def weights_that_move_with_no_round_are_reported_but_clipping_is_not():
    model, optimizer = mlp()
    with Gossip(model) as gossip, logged() as log:
        for _ in range(3):
            train(model, optimizer, 1)
            gossip.step()
            model[2].bias.data.mul_(0.999)
        gossip.average()
        assert "warning" not in log()
        train(model, torch.optim.Adam(model.parameters(), 0.01), 30)
        gossip.mean(0)
        gossip.average()
        assert "moved far since the last round" in log()


@case
def ddp_across_the_peers_is_refused():
    store = os.path.join(os.environ["RUMOR_LOG_DIR"], "store")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=RANK, world_size=4)
    try:
        with pytest.raises(rumor.InvalidArgument, match="wrapped in DistributedDataParallel"):
            Gossip(nn.parallel.DistributedDataParallel(nn.Linear(1, 1)))
        with pytest.MonkeyPatch.context() as patch:
            for name in ["RUMOR_TOPOLOGY", "RUMOR_PEER", "RUMOR_LOG_DIR"]:
                patch.delenv(name)
            with pytest.raises(rumor.InvalidArgument, match="one of 4 in a torch"):
                Gossip(nn.Linear(1, 1))
    finally:
        torch.distributed.destroy_process_group()


@case
def float64_and_complex_weights_keep_their_precision():
    results = []
    for algorithm in ["low_precision", "pairwise", "allreduce"]:
        model = nn.ParameterDict(
            {
                "real": torch.ones(5, dtype=torch.float64) + 1e-12,
                "complex": torch.ones(5, dtype=torch.complex64),
                "both": torch.ones(5, dtype=torch.complex128),
            }
        )
        optimizer = torch.optim.SGD(model.parameters(), 1)
        with Gossip(model, optimizer, algorithm=algorithm, codec="fp32") as gossip:
            for _ in range(10):
                model["real"].grad = torch.full((5,), -1e-10 * RANK, dtype=torch.float64)
                for name in ["complex", "both"]:
                    model[name].grad = torch.full_like(model[name], -0.01j * RANK)
                optimizer.step()
            saved, state = bits(model), gossip.state_dict()
            model["real"].data.zero_()
            gossip.load_state_dict(state)
            assert bits(model) == saved
            gossip.average()
        if algorithm != "pairwise":
            assert (model["real"] - 1).tolist() == pytest.approx([1.501e-9] * 5, rel=1e-2)
            assert model["both"].tolist() == pytest.approx([1 + 0.15j] * 5, abs=1e-3)
            assert model["complex"].tolist() == pytest.approx([1 + 0.15j] * 5, abs=1e-3)
        results.append(bits(model))
    return results


@case
def buffers_may_be_sparse_change_their_shape_or_appear():
    model, optimizer = mlp()
    model.register_buffer("graph", (torch.eye(3) * (RANK + 1)).to_sparse())
    model.register_buffer("bank", torch.zeros(0, 2))
    model.register_buffer("range", torch.ones(1))
    model.register_buffer("local", torch.ones(2))
    with Gossip(model, optimizer) as gossip:
        assert torch.equal(model.graph.to_dense(), torch.eye(3))
        for _ in range(2 + RANK):
            model.bank = torch.cat([model.bank, torch.full((1, 2), RANK + 5.0)])
            model.range.resize_(1000 + len(model.bank)).fill_(RANK)
            train(model, optimizer, 1)
        model.local = torch.ones(2 if RANK == 0 else 7)
        model.register_buffer("late", torch.tensor(RANK + 3))
        state, own = gossip.state_dict(), model.bank
        preview = gossip.averaged_state_dict()
        gossip.average()
        assert model.bank.tolist() == preview["bank"].tolist() == [[5, 5]] * 2
        assert model.local.tolist() == preview["local"].tolist() == [1, 1]
        assert model.range.tolist() == [0] * 1002
        assert model.late == 3
        gossip.load_state_dict(state)
        assert torch.equal(model.bank, own)
        gossip.mean(0)


@case
def non_persistent_buffers_are_broadcast_at_the_start_only():
    model = nn.Linear(1, 1)
    model.register_buffer("table", torch.full((4,), torch.nan if RANK else 2.0), persistent=False)
    model.register_buffer("cache", torch.full((RANK + 1,), RANK), persistent=False)
    with Gossip(model) as gossip:
        assert model.table.tolist() == [2] * 4
        assert model.cache.tolist() == [RANK] * (RANK + 1)
        model.table.fill_(RANK)
        gossip.average()
        assert model.table.tolist() == [RANK] * 4


@case
def a_layer_that_is_unfrozen_pruned_or_added_on_all_peers_joins_in():
    results = []
    for options in [{}, {"preset": "wan"}, {"algorithm": "allreduce"}]:
        model, _ = mlp()
        model[0].requires_grad_(False)
        optimizer = torch.optim.SGD(model[2].parameters(), 0.05)
        with Gossip(model, optimizer, **options) as gossip:
            sampler = iter(gossip.sampler(12))
            seen = [next(sampler)]
            train(model, optimizer, 3)
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters()})
            train(model, optimizer, 3)
            seen.append(next(sampler))
            prune.random_unstructured(model[0], "weight", 0.5)
            train(model, optimizer, 3)
            results.append(bits({"mask": model[0].weight_mask}))
            model.append(nn.Linear(1, 1))
            optimizer.add_param_group({"params": model[3].parameters()})
            train(model, optimizer, 3)
            counts = torch.bincount(torch.tensor([*seen, *sampler]), minlength=12)
            assert gossip.mean(4 * counts) == [1] * 12
            stats = gossip.stats()
            assert (stats["steps"], stats["parameters"]) == (12, 163)
            if not options:
                assert stats["progress"] == 12
                assert_close_to_the_others(gossip, model[0].weight_orig)
            gossip.average()
        results.append(bits(model))
    return results


@case
def a_layer_that_is_unfrozen_on_one_peer_is_named():
    model, _ = mlp()
    model[0].requires_grad_(False)
    with Gossip(model) as gossip:
        if RANK == 1:
            model[0].requires_grad_(True)
            with pytest.raises(
                rumor.InvalidArgument, match=r'now has weight "0\.weight".*but not on'
            ):
                gossip.step()
            model[0].requires_grad_(False)
        gossip.average()
    return bits(model)


class Quantized(torch.Tensor):
    """As torchao's tensors are: a wrapper with no memory of its own."""

    def __new__(cls, codes):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)

    def __init__(self, codes):
        self.codes = codes

    def __tensor_flatten__(self):
        return ["codes"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function == torch.ops.aten.detach.default
        return cls(args[0].codes)


@case
def a_frozen_tensor_subclass_is_broadcast_by_its_parts():
    model, optimizer = mlp()
    model.base = nn.Parameter(Quantized(torch.full((6,), RANK + 1, dtype=torch.int8)), False)
    with Gossip(model, optimizer) as gossip:
        assert model.base.codes.tolist() == [1] * 6
        train(model, optimizer, 2)
        assert isinstance(gossip.averaged_state_dict()["base"], Quantized)


@case
def a_saved_or_closed_model_has_no_trace_of_rumor():
    def saved(model):
        torch.save(model, file := io.BytesIO())
        return file.getvalue()

    torch.manual_seed(0)
    model, calls = nn.Linear(2, 2), []
    with Gossip(model):
        assert b"rumor" not in saved(model)
        with torch.serialization.safe_globals([nn.Linear]):
            assert not torch.load(io.BytesIO(saved(model)))._load_state_dict_post_hooks
    early = model.register_load_state_dict_post_hook(lambda *_: calls.append("early"))
    with Gossip(model):
        late = model.register_load_state_dict_post_hook(lambda *_: calls.append("late"))
        model.load_state_dict(model.state_dict())
        early.remove()
        model.load_state_dict(model.state_dict())
    late.remove()
    assert calls == ["early", "late", "late"]
    assert not model._load_state_dict_post_hooks
