"""Runs the cases of this folder on four real processes."""

import json
import sys
from pathlib import Path

import pytest

import rumor
import torch
from harness import run
from python import codec_cases, loop_cases, recovery_cases, training_cases  # noqa: F401
from python.cases import CASES


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    out = tmp_path_factory.mktemp("cases")
    script = (
        "from python import cases, codec_cases, loop_cases, recovery_cases, training_cases; "
        "cases.run_cases()"
    )
    command = ["rumor", "launch", "-n", 4, "--out", out, "--", sys.executable, "-c", script, out]
    run(*command, timeout=900, cwd=Path(__file__).parent.parent)
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.mark.parametrize("name", CASES)
def test_training(results, name):
    errors = [peer[name]["error"] for peer in results if "error" in peer[name]]
    assert not errors, "\n".join(errors)
    assert [peer[name] for peer in results] == [results[0][name]] * 4


def test_alone_a_loop_trains_as_it_would_without_rumor(capfd):
    def train(wrap):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.Adam(model.parameters())
        wrap(model, optimizer)
        for _ in range(5):
            model(torch.randn(3, 4)).sum().backward()
            optimizer.step()
        return model.weight

    assert torch.equal(train(rumor.torch.Gossip), train(lambda *_: None))
    assert "runs alone" in capfd.readouterr().err


def test_a_scheduler_follows_the_run_back_to_an_earlier_step():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with rumor.torch.Gossip(model) as gossip:
        optimizer.step()
        for step in range(6):
            if step == 2:
                state = gossip.state_dict()
            gossip.step()
            gossip.step_scheduler(scheduler)
        assert optimizer.param_groups[0]["lr"] == 0.5**6
        gossip.load_state_dict(state)
        gossip.step_scheduler(scheduler)
        assert optimizer.param_groups[0]["lr"] == 0.5**2


@pytest.mark.parametrize(
    ("make_model", "cause"),
    [
        (
            lambda: torch.nn.Linear(2, 2, device="meta"),
            '"weight" is a torch.strided tensor on meta',
        ),
        (lambda: torch.nn.LazyLinear(2), '"weight" is lazy'),
    ],
)
def test_an_unusable_model_is_named(make_model, cause):
    with pytest.raises(rumor.InvalidArgument, match=cause):
        rumor.torch.Gossip(make_model())
