"""Daemons that are started one by one, as on a cluster."""

import signal
import time

import pytest

from harness import is_training, refusal, wait_for, write_idx


@pytest.fixture
def start(tmp_path, job, processes):
    def start_daemons(names, odd_flags=(), odd_env=None):
        """The last daemon gets the odd settings."""
        topology = processes.topology(tmp_path / "t.yaml", names)
        daemons = {}
        for name in names:
            odd = name == names[-1]
            flags = ["--topology", topology, "--name", name, "--out", tmp_path]
            flags += ["--set", "epochs=1e6", *(odd_flags if odd else [])]
            env = {"RUMOR_TOKEN": "right", **((odd and odd_env) or {})}
            daemons[name] = processes.start("rumord", *flags, job, env=env)
        return daemons

    return start_daemons


def errors_of(daemons, seconds):
    """Each daemon's one line, once all have failed within that time."""
    deadline = time.monotonic() + seconds
    lines = []
    for daemon in daemons:
        errors = daemon.communicate(timeout=deadline - time.monotonic())[1].splitlines()
        assert daemon.returncode > 0
        assert len(errors) == 1, errors
        lines += errors
    return lines


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_every_peer_names_a_lost_one_within_ten_seconds(tmp_path, start, fault):
    daemons = start(["a", "b", "lost", "d"])
    wait_for(lambda: is_training(tmp_path, "lost"))
    daemons.pop("lost").send_signal(fault)
    for line in errors_of(daemons.values(), 10):
        assert 'peer "lost"' in line


def test_peers_with_other_data_do_not_train(tmp_path, start):
    labels = write_idx(tmp_path / "other") / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-4] + bytes([2, 2, 2, 2]))
    for line in errors_of(start(["a", "b"], ["--set", "data.path=other"]).values(), 60):
        assert "differ in their test data" in line


def test_a_second_daemon_of_one_name_leaves_the_first_alone(tmp_path, start):
    daemons = start(["a", "b"])
    wait_for(lambda: is_training(tmp_path, "b"))
    assert 'a peer named "b" already runs' in refusal(*daemons["b"].args)
    assert '"error"' not in (tmp_path / "b.jsonl").read_text()
    assert daemons["b"].poll() is None


def test_ctrl_c_stops_a_daemon_that_waits_for_a_frozen_neighbour(tmp_path, start):
    daemons = start(["a", "b"])
    wait_for(lambda: is_training(tmp_path, "b"))
    daemons["b"].send_signal(signal.SIGSTOP)
    daemons["a"].send_signal(signal.SIGINT)
    assert errors_of([daemons["a"]], 2) == ["rumord: interrupted"]


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        ([], {"RUMOR_TOKEN": "wrong"}, "wrong token"),
        (["--set", "gossip.codec=minmax4"], {}, '"b" has minmax4'),
        (["--set", "data.normalise=false"], {}, "differ in their data.normalise"),
        (["--set", "model.hidden=[17]"], {}, '"b" has weight "fc1.weight" float32[17, 196]'),
    ],
)
def test_a_neighbour_that_differs_is_named_at_both_ends(start, flags, env, cause):
    for line in errors_of(start(["a", "b"], flags, env).values(), 60):
        assert cause in line
