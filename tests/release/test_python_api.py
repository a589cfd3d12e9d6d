"""A program that uses every name in the Python API of release 0.1.0."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rumor
import torch
from harness import ROOT

GOSSIP_STATE = ROOT / "tests/fixtures/checkpoint-v1/gossip.pt"

MEMBER = {
    "stats": "",
    "report_loss": "loss",
    "step": "",
    "average": "",
    "mean": "value",
    "gather": "values",
    "check": "",
    "stop": "",
    "resync": "",
    "close": "",
    "state_dict": "",
    "load_state_dict": "state",
}
PARAMETERS = {
    rumor.Peer: {
        **MEMBER,
        "__init__": "arrays",
        "reduce_gradients": "gradients",
        "averaged": "",
        "replica": "name",
    },
    rumor.torch.Gossip: {
        **MEMBER,
        "__init__": "model optimizer",
        "reduce_gradients": "",
        "averaged_state_dict": "",
    },
    rumor.Simulation: {
        "__init__": "peers",
        "reduce_gradients": "gradients",
        "neighbours": "rank",
        "replica": "rank neighbour",
        "stats": "rank",
    },
    rumor.torch.Simulation: {"__init__": "models optimizers", "stats": "rank"},
    rumor.Codec: {"__init__": "spec seed choco", "encode": "array", "decode": "payload shape"},
    rumor: {"register_codec": "name make gamma fine residual block"},
    rumor.torch: {"dirichlet_split": "labels peers alpha seed"},
}
OPTIONS = {
    "algorithm": "low_precision",
    "codec": "minmax8",
    "gamma": None,
    "float_steps": 0,
    "seed": 0,
    "interval": "auto",
    "overlap": True,
    "init": "keep",
    "failure_timeout": 10.0,
    "skew_correction": False,
    "graph": {"kind": "ring"},
    "metrics": "",
    "start_timeout": 300,
    "threads": 1,
    "topology": "",
    "name": "",
    "token": "",
    "stream": 0,
    "staleness": 0,
    "min_peers": 1,
    "join": "",
    "address": "",
    "listen": "",
    "tls": "",
    "terms": {"data": "v1"},
}
STATS = """kernel parameters steps rounds rollbacks bytes_sent bytes_received seconds_computing
    seconds_waiting progress alignments interval disagreement"""


@pytest.mark.parametrize("owner", PARAMETERS, ids=lambda owner: owner.__name__)
def test_arguments_keep_their_names_and_places_and_new_ones_are_optional(owner):
    for function, names in PARAMETERS[owner].items():
        found = inspect.signature(getattr(owner, function)).parameters.values()
        found = [it for it in found if it.name != "self" and it.kind != it.VAR_KEYWORD]
        count = len(names.split())
        assert [it.name for it in found[:count]] == names.split(), function
        assert all(it.default is not it.empty for it in found[count:]), function


def test_options_stats_and_errors_keep_their_names():
    assert set(OPTIONS) <= set(rumor.Options.__annotations__)
    with rumor.Peer([np.ones(3, np.float32)], **OPTIONS) as peer:
        assert set(STATS.split()) <= set(peer.stats()) == set(rumor.Stats.__annotations__)
    assert issubclass(rumor.Error, RuntimeError)
    assert issubclass(rumor.InvalidArgument, ValueError)
    for error in (rumor.InvalidArgument, rumor.PeerFailure, rumor.Stopped):
        assert issubclass(error, rumor.Error)
    assert rumor.__version__.count(".") == 2


def one_weight(value):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, value)
    return model, torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)


def step_with_gradient_one(model, optimizer):
    model.weight.grad = torch.ones(1, 1)
    optimizer.step()


def use_shared_methods(member, rank):
    assert (member.rank, member.size, member.name) == (rank, 2, "ab"[rank])
    assert (member.members, member.neighbours) == (["a", "b"], ["ba"[rank]])
    assert (member.mean(rank), member.mean([1, 2 * rank])) == (0.5, [1, 1])
    assert member.gather([rank]) == {"a": [0], "b": [1]}
    member.report_loss(0.5)
    member.check()


def stop_together(member):
    member.mean(0)
    member.stop()
    with pytest.raises(rumor.Stopped):
        list(iter(member.step, "never"))
    member.close()


def use_peer(rank, options):
    weights = np.float32([8 * rank])
    with rumor.Peer({"w": weights}, **options) as peer:
        use_shared_methods(peer, rank)
        assert peer.replica("ba"[rank])["w"] == 8 - weights
        assert peer.averaged()["w"] == 4
        peer.reduce_gradients({"w": np.float32([1])})
        peer.step()
        state = peer.state_dict()
        weights[0] = 2 * rank
        peer.resync()
        peer.average()
        assert weights == 1
        peer.load_state_dict(state)
        assert weights == 4
        stop_together(peer)


def use_gossip(rank, options):
    model, optimizer = one_weight(8 * rank)
    with rumor.torch.Gossip(model, optimizer, **options) as gossip:
        use_shared_methods(gossip, rank)
        assert gossip.averaged_state_dict()["weight"] == 4
        gossip.reduce_gradients()
        step_with_gradient_one(model, optimizer)
        state = gossip.state_dict()
        torch.nn.init.constant_(model.weight, 2 * rank)
        gossip.resync()
        gossip.average()
        assert model.weight == 1
        gossip.load_state_dict(state)
        assert model.weight == 3
        stop_together(gossip)


@pytest.mark.parametrize("use", [use_peer, use_gossip])
def test_every_method_works_between_two_peers(tmp_path, processes, use):
    topology = processes.topology(tmp_path / "topology.yaml", "ab")
    options = {"topology": topology, "token": "secret", "codec": "fp32", "init": "keep"}
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda rank: use(rank, {**options, "name": "ab"[rank]}), range(2)))


def test_every_method_of_simulation_works():
    weights = [[np.float32([value])] for value in (0, 3, 6)]
    simulation = rumor.Simulation(weights, codec="fp32", init="keep")
    assert (simulation.size, simulation.neighbours(0)) == (3, [2, 1])
    assert simulation.replica(0, 2) == [6]
    simulation.resync()
    simulation.step()
    simulation.average()
    assert (weights, simulation.stats()["steps"]) == ([[3]] * 3, 1)
    gradients = [[np.float32([value])] for value in (1, 2, 6)]
    rumor.Simulation(weights, algorithm="allreduce", codec="fp32").reduce_gradients(gradients)
    assert gradients == [[3]] * 3


def test_every_method_of_the_torch_simulation_works():
    models, optimizers = zip(one_weight(2), one_weight(6), strict=True)
    simulation = rumor.torch.Simulation(models, optimizers, codec="fp32", init="keep")
    assert (simulation.averaged_model().weight, simulation.disagreement()) == (4, 0.5)
    simulation.step()
    simulation.average()
    assert (models[0].weight, simulation.stats(1)["steps"]) == (4, 1)
    shards = rumor.torch.dirichlet_split([0, 0, 1, 1], peers=2, alpha=1.0, seed=3)
    assert sorted(torch.cat(shards).tolist()) == [0, 1, 2, 3]


def test_a_registered_codec_encodes_and_decodes():
    class Halves(rumor.CustomCodec):
        def encode(self, values, random):
            return values.astype(np.float16)

        def decode(self, payload, count):
            return np.frombuffer(payload, np.float16, count)

    rumor.register_codec("pinned", Halves, gamma=1, fine=True, residual=False, block=2)
    codec = rumor.Codec("pinned", seed=1, choco=True)
    assert codec.decode(codec.encode([1, 2, 2049.0]), shape=3).tolist() == [1, 2, 2048]


def test_a_checkpoint_of_gossip_restores_the_weight_and_the_optimizer():
    """The fixture is from after one step from 8, so it holds the weight 7 and the momentum 1."""
    model, optimizer = one_weight(0)
    with rumor.torch.Gossip(model, optimizer) as gossip:
        gossip.load_state_dict(torch.load(GOSSIP_STATE))
        step_with_gradient_one(model, optimizer)
        assert (model.weight, gossip.stats()["progress"]) == (7 - 1.5, 2)
