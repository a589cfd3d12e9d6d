"""More of the same scripts. `./dev bench frameworks` runs these."""

import pytest

from frameworks.scripts import FRAMEWORKS, PEERS, SAMPLES, Outcome

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.mark.parametrize("launcher", ["torchrun", "file"])
def test_other_launchers(tmp_path, framework, launcher):
    Outcome(framework, tmp_path, launcher).assert_clean_run_of_two_epochs()


@pytest.mark.parametrize("victim", ["peer0", "peer1"])
def test_a_peer_that_is_killed_and_resumes_raises_nobodys_loss(tmp_path, framework, victim):
    outcome = Outcome(framework, tmp_path, epochs=16, victim=victim)
    outcome.assert_victim_did_no_harm(victim)
    assert 15 <= sum(outcome.counts()) / SAMPLES <= 16.5


def test_a_run_that_resumes_as_a_whole_goes_on_with_the_next_epoch(tmp_path, framework):
    first = Outcome(framework, tmp_path, epochs=1)
    loss = first.records("peer0", "loss")[-1]["loss"]
    batches = len(first.records("peer1", "loss"))
    second = Outcome(framework, tmp_path, epochs=2)
    assert second.counts() == [2] * SAMPLES
    assert second.records("peer1", "loss")[batches]["loss"] < 1.2 * loss
    assert len({second.records(peer, "final")[-1]["final"] for peer in PEERS}) == 1


def test_at_their_own_pace_a_slow_peer_takes_less_data(tmp_path, framework):
    outcome = Outcome(framework, tmp_path, epochs=12, slow="peer0", gossip={"preset": "wan"})
    assert outcome.counts() == [12] * SAMPLES
    outcome.assert_saved(outcome.assert_one_trained_model())
    batches = [len(outcome.records(peer, "loss")) for peer in PEERS]
    assert batches[0] < 0.7 * batches[1]


def test_allreduce_keeps_one_model_all_the_time(tmp_path, framework):
    outcome = Outcome(framework, tmp_path, gossip={"algorithm": "allreduce"})
    outcome.assert_clean_run_of_two_epochs()
    losses = [[it["loss"] for it in outcome.records(peer, "loss")][:16] for peer in PEERS]
    assert losses == [losses[0]] * 3
