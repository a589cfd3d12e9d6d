"""The ranks of a machine as one peer, with DDP or FSDP2 on gloo inside."""

import json
import os
import sys
from pathlib import Path

import pytest

import torch
from harness import Processes, run

SCRIPT = Path(__file__).with_name("train.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
VARIABLES = {**os.environ, "OMP_NUM_THREADS": "1"}
WRAPPERS = ["ddp", "fsdp2"]
OPTIONS = {
    "default": {},
    "fp32": {"codec": "fp32"},
    "pairwise": {"algorithm": "pairwise", "codec": "minmax4", "interval": 4},
    "wan": {"preset": "wan"},
}
# These keep state in the codec, or send whole weights.
MORE_OPTIONS = {
    "powersgd": {"algorithm": "choco", "codec": "powersgd"},
    "skew": {"skew_correction": True},
    "turns": {"algorithm": "pairwise", "interval": 3},
}


def load(folder, case, peers=2, ranks=3):
    """The results by peer, and then by rank."""
    return [
        [torch.load(folder / f"{case}-{peer}-{rank}.pt") for rank in range(ranks)]
        for peer in range(peers)
    ]


def are_equal(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[it], other[it]) for it in one)


def distance(one, other):
    return sum((one[it] - other[it]).square().sum() for it in one).sqrt().item()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Two plain peers, each with the whole batch of a group."""
    out = tmp_path_factory.mktemp("plain")
    cases = {name: ["train", None, options] for name, options in OPTIONS.items()}
    script = [sys.executable, SCRIPT, out, json.dumps({"cases": cases})]
    run("rumor", "launch", "-n", 2, "--out", out / "run", "--", *script, env=VARIABLES)
    return out


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    """Two groups of three ranks under one torchrun, with no topology."""
    out = tmp_path_factory.mktemp("groups")
    cases = {
        f"{wrapper}-{name}": ["train", wrapper, options]
        for wrapper in WRAPPERS
        for name, options in OPTIONS.items()
    }
    cases |= {f"{wrapper}-recover": ["recover", wrapper, {}] for wrapper in WRAPPERS}
    cases |= {f"{name}-recover": ["recover", "fsdp2", it] for name, it in MORE_OPTIONS.items()}
    with Processes() as processes:
        port = processes.port().getsockname()[1]
        settings = json.dumps({"group": "subgroup", "cases": cases})
        launcher = [*TORCHRUN, "--master-port", port, "--nproc-per-node", 6]
        log = run(*launcher, SCRIPT, out, settings, env=VARIABLES, timeout=600).stderr
    assert "different gradients" not in log
    return out


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_ranks_of_a_group_stay_equal_and_show_the_groups_stats(groups, wrapper, name):
    results = load(groups, f"{wrapper}-{name}")
    for first, *others in results:
        for other in others:
            assert all(map(are_equal, first["states"], other["states"]))
            assert other["stats"] == first["stats"]
    assert not are_equal(results[0][0]["states"][-1], results[1][0]["states"][-1])
    for it in (it for ranks in results for it in ranks):
        assert are_equal(it["final"], results[0][0]["final"])
        assert (it["size"], it["stats"]["parameters"], it["mean"]) == (2, 79_754, 2.5)
        # At their own pace, peers go on mixing while they wait.
        assert name == "wan" or distance(it["preview"], it["final"]) < 1e-6


@pytest.mark.parametrize("name", ["default", "fp32", "pairwise"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_group_sends_one_peers_bytes_and_trains_as_one_peer(groups, plain, wrapper, name):
    for (group, *_), (peer,) in zip(
        load(groups, f"{wrapper}-{name}"), load(plain, name, ranks=1), strict=True
    ):
        assert 0.9 < group["stats"]["bytes_sent"] / peer["stats"]["bytes_sent"] <= 1.1
        trained = distance(peer["final"], peer["states"][0])
        # A group cuts other blocks, which round differently and take their turns at other steps.
        tolerance = {"fp32": 1e-5, "default": 0.002, "pairwise": 0.15}[name]
        assert distance(group["final"], peer["final"]) < tolerance * trained
        assert group["loss"] == pytest.approx(peer["loss"], rel=tolerance)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_group_at_its_own_pace_mixes_and_learns(groups, plain, wrapper):
    for (group, *_), (peer,) in zip(
        load(groups, f"{wrapper}-wan"), load(plain, "wan", ranks=1), strict=True
    ):
        assert group["stats"]["disagreement"] > 0
        assert group["loss"] < 2 * peer["loss"]


def test_the_ranks_share_an_epoch_and_get_equally_many_samples(groups):
    results = [it["samples"] for ranks in load(groups, "ddp-default") for it in ranks]
    assert [(len(samples), length, epoch) for samples, length, epoch in results] == [
        (17, 17, 1)
    ] * 6
    assert {index for samples, _, _ in results for index in samples} == set(range(100))


@pytest.mark.parametrize("case", [*WRAPPERS, *MORE_OPTIONS])
def test_a_group_resumes_rolls_back_and_stops_as_one(groups, case):
    results = load(groups, f"{case}-recover")
    for peer, ranks in enumerate(results):
        for rank, it in enumerate(ranks):
            assert are_equal(it["resumed"], it["uninterrupted"])
            assert all(are_equal(it[key], ranks[0][key]) for key in ("repaired", "stopped"))
            assert all(tensor.isfinite().all() for tensor in it["stopped"].values())
            assert it["stats"]["rollbacks"] == peer
            assert it["stats"]["rounds"] == results[0][0]["stats"]["rounds"]
            assert (it["checkpoint_bytes"] > 8 * 79_754) == (rank == 0)


def test_a_layer_that_all_ranks_add_starts_from_the_first_peers(groups):
    results = [it["grown"] for ranks in load(groups, "ddp-recover") for it in ranks]
    assert all(distance(it, results[0]) < 1e-6 for it in results)
    assert not results[-1]["0.extra.weight"].any()


def test_mistakes_are_refused_by_name_on_every_rank(tmp_path):
    settings = json.dumps({"group": "machine", "cases": {"refusals": ["refusals", None, {}]}})
    launcher = [*TORCHRUN, "--standalone", "--nproc-per-node", 2]
    log = run(*launcher, SCRIPT, tmp_path, settings, env=VARIABLES).stderr
    assert log.count("the ranks of this group have different gradients") == 1
    expected = {
        "ddp": "wrapped in DistributedDataParallel",
        "fsdp2": 'tensor "0.weight" is a DTensor, as FSDP2 makes them',
        "not a group": "group must be the torch.distributed group of this rank, not 3",
        "allreduce": 'the algorithm "allreduce" takes no group',
        "models": 'where rank 1 has weight "weight" torch.float32 [3, 2]',
        "options": 'interval is "2" there, but "1" on rank 0',
        "calls": "has called step(), but rank 0 has called average()",
    }
    for rank in range(2):
        messages = json.loads((tmp_path / f"refusals-{rank}.json").read_text())
        assert {name: it for name, it in messages.items() if expected[name] not in it} == {}


@pytest.mark.parametrize(("wrapper", "options"), [("ddp", {}), ("fsdp2", {"preset": "wan"})])
def test_when_one_of_three_groups_is_killed_the_others_go_on_and_it_rejoins(
    tmp_path, wrapper, options
):
    settings = json.dumps({"group": "machine", "cases": {"end": ["outlive", wrapper, options]}})
    machine = [*TORCHRUN, "--standalone", "--nproc-per-node", 2, SCRIPT, tmp_path, settings]
    launcher = ["rumor", "launch", "-n", 3, "--restart", "--out", tmp_path / "run"]
    run(*launcher, "--", *machine, env=VARIABLES, timeout=600)
    results = load(tmp_path, "end", peers=3, ranks=2)
    for first, second in results:
        assert first["history"] == second["history"]
        assert all(are_equal(it["final"], results[0][0]["final"]) for it in (first, second))
    survivor, reborn = results[0][0], results[2][0]
    apart = [progress for progress, members in survivor["history"] if members == 2]
    assert apart[-1] - apart[0] > 3
    assert reborn["history"][0][0] > apart[0]
    assert max(reborn["first_loss"], survivor["loss"]) < survivor["first_loss"] / 4
