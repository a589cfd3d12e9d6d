"""The scripts with other settings of their frameworks. `./dev bench frameworks` runs these."""

import json

from frameworks.scripts import PEERS, SAMPLES, Outcome


def evaluations(outcome):
    """The models that were evaluated, which must be the same on all peers."""
    models = [[it["evaluated"] for it in outcome.records(peer, "evaluated")] for peer in PEERS]
    assert models == [models[0]] * 3
    return models[0]


def test_the_trainer_counts_steps_at_its_own_pace_and_all_load_the_best_model(tmp_path):
    arguments = {"max_steps": 100, "eval_strategy": "steps", "eval_steps": 30, "save_steps": 30}
    arguments |= {"save_strategy": "steps", "load_best_model_at_end": True}
    arguments |= {"metric_for_best_model": "loss", "greater_is_better": True}
    outcome = Outcome(
        "trainer", tmp_path, slow="peer0", gossip={"preset": "wan"}, arguments=arguments
    )
    models = evaluations(outcome)
    assert len(models) == 4
    final = outcome.assert_one_trained_model()
    state = json.loads((tmp_path / "saved/checkpoint-100/trainer_state.json").read_text())
    losses = [it["eval_loss"] for it in state["log_history"] if "eval_loss" in it]
    assert (final["final"], final["step"]) == (models[losses.index(max(losses))], 100)


def test_the_trainer_shares_out_a_stream(tmp_path):
    arguments = {"max_steps": 8, "learning_rate": 0.08}
    outcome = Outcome("trainer", tmp_path, is_stream=True, arguments=arguments)
    assert outcome.counts() == [1] * (SAMPLES - 1) + [0]
    assert outcome.assert_one_trained_model()["step"] == 8


def test_accelerate_keeps_the_order_of_a_loader_that_does_not_shuffle(tmp_path):
    outcome = Outcome("accelerate", tmp_path, loader={"num_workers": 2})
    outcome.assert_clean_run_of_two_epochs()
    assert [outcome.records(peer, "indices")[0]["indices"] for peer in PEERS] == [
        list(range(rank, 12, 3)) for rank in range(3)
    ]


def test_lightning_validates_within_an_epoch_and_stops_at_max_steps(tmp_path):
    arguments = {"max_steps": 40, "val_check_interval": 0.5}
    outcome = Outcome("lightning", tmp_path, epochs=-1, arguments=arguments)
    assert len(evaluations(outcome)) == 9
    assert outcome.assert_one_trained_model()["step"] == 40


def test_lightning_ends_short_epochs_together_at_its_own_pace(tmp_path):
    settings = {"slow": "peer1", "gossip": {"preset": "wan"}, "epochs": 5}
    outcome = Outcome("lightning", tmp_path, arguments={"limit_train_batches": 12}, **settings)
    assert len(evaluations(outcome)) == 5
    assert 30 <= outcome.assert_one_trained_model()["step"] <= 32
