"""Daemons that are started one by one, as on a cluster."""

import json
import signal
import socket
import sys
import time

import numpy as np
import pytest

from harness import (
    events_of,
    is_training,
    last_step,
    refusal,
    run,
    wait_for,
    wait_for_members,
    write_idx,
)
from hosts import Hosts


@pytest.fixture
def daemon(tmp_path, job, processes, monkeypatch):
    monkeypatch.setenv("RUMOR_TOKEN", "right")

    def start_daemon(name, *flags, env=None, on=()):
        where = [] if "--join" in flags else ["--topology", tmp_path / "t.yaml"]
        settings = ["--set", "epochs=1e6", "--set", "gossip.failure_timeout=3"]
        command = ["rumord", *where, "--name", name, "--out", tmp_path, *settings, *flags, job]
        return processes.start(*on, *command, env=env)

    return start_daemon


@pytest.fixture
def start(tmp_path, processes, daemon):
    def start_daemons(names, odd_flags=(), odd_env=None, flags=()):
        """The last daemon gets the odd settings."""
        processes.topology(tmp_path / "t.yaml", names)
        daemons = {name: daemon(name, *flags) for name in names[:-1]}
        return daemons | {names[-1]: daemon(names[-1], *flags, *odd_flags, env=odd_env)}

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


def states(*where, **options):
    peers = json.loads(run("rumor", "status", "--json", *where, **options).stdout)["peers"]
    return {peer["name"]: peer["state"] for peer in peers}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_the_others_go_on_without_the_first_peer_and_it_rejoins(tmp_path, start, daemon, fault):
    daemons = start(["first", "b", "c"])
    wait_for_members(tmp_path, daemons, 3)
    daemons["first"].send_signal(fault)
    wait_for_members(tmp_path, ["b", "c"], 2)
    reached = last_step(tmp_path, "b")["step"]
    if fault == signal.SIGSTOP:
        daemons["first"].send_signal(signal.SIGCONT)
    else:
        assert daemons["first"].wait(60) in (-signal.SIGKILL, 128 + signal.SIGTERM)
        assert states("--topology", tmp_path / "t.yaml")["first"] == "absent"
        daemon("first")
    wait_for_members(tmp_path, daemons, 3)
    wait_for(lambda: last_step(tmp_path, "first")["step"] > reached)


def test_the_survivors_train_on_a_lost_peers_samples(tmp_path, job, start):
    """Each sample is a class of its own, which weight decay forgets unless a peer trains on it."""
    (tmp_path / "own").mkdir()
    for part in ["train", "test"]:
        np.save(tmp_path / f"own/{part}_x.npy", np.eye(30, dtype=np.float32))
        np.save(tmp_path / f"own/{part}_y.npy", np.arange(30))
    job.write_text(
        "model: {kind: mlp, hidden: []}\n"
        "data: {path: own}\n"
        "optimizer: {kind: sgd, lr: 0.1, weight_decay: 0.05}\n"
        "batch_size: 10\n"
        "test_every: 100\n"
        "log_every: 100\n"
    )
    daemons = start(["a", "b", "c"])
    wait_for_members(tmp_path, daemons, 3)
    daemons.pop("c").kill()
    wait_for_members(tmp_path, daemons, 2)
    later = last_step(tmp_path, "a")["step"] + 2000
    for name in daemons:
        wait_for(lambda name=name: last_step(tmp_path, name)["step"] > later)
        assert last_step(tmp_path, name)["test_accuracy"] == 100


def test_a_peer_that_is_cut_off_rejoins(tmp_path, daemon):
    with Hosts(3) as hosts:
        hosts.topology(tmp_path / "t.yaml")
        names = ["peer0", "peer1", "peer2"]
        for index, name in enumerate(names):
            daemon(name, on=hosts.on(index))
        wait_for_members(tmp_path, names, 3)
        hosts.filter(0, "drop")
        wait_for_members(tmp_path, names[1:], 2)
        hosts.filter(0, None)
        wait_for_members(tmp_path, names, 3)


def test_a_peer_behind_nat_takes_part(tmp_path, daemon):
    with Hosts(2) as hosts:
        peers = [
            {"name": "hidden", "dial_only": True},
            {"name": "open", "address": "10.9.9.9:80", "listen": "0.0.0.0:7400"},
        ]
        (tmp_path / "t.yaml").write_text(json.dumps({"peers": peers}))
        hosts.filter(0, "iifname eth0 ct state new drop")
        forward = f"ip daddr 10.9.9.9 tcp dport 80 dnat to {hosts.addresses[1]}:7400"
        table = f"table ip n {{ chain c {{ type nat hook output priority 0; {forward}; }}; }}\n"
        run(*hosts.on(0), "nft", "-f", "-", input=table)
        run(*hosts.on(0), "ip", "route", "add", "default", "dev", "eth0")
        daemon("hidden", on=hosts.on(0))
        first = daemon("open", on=hosts.on(1))
        wait_for_members(tmp_path, ["hidden", "open"], 2)
        # Only the hidden peer can bring the two together again.
        first.kill()
        wait_for_members(tmp_path, ["hidden"], 1)
        daemon("open", on=hosts.on(1))
        wait_for_members(tmp_path, ["hidden", "open"], 2)


def test_a_round_that_takes_many_timeouts_on_a_slow_link_drops_no_one(tmp_path, processes):
    script = """import numpy, rumor
x = numpy.zeros(1_000_000, 'f4')
peer = rumor.Peer([x], failure_timeout=2, min_peers=2, overlap=False)
x += numpy.random.rand(x.size)
peer.step()
assert len(peer.gather([])) == 2 and peer.stats()['bytes_sent'] < 1.1e6
"""
    with Hosts(2) as hosts:
        env = {"RUMOR_TOPOLOGY": str(hosts.topology(tmp_path / "t.yaml")), "RUMOR_TOKEN": "t"}
        peers = []
        for index in range(2):
            hosts.throttle(index, "1mbit")
            command = [*hosts.on(index), sys.executable, "-c", script]
            peers.append(processes.start(*command, env={**env, "RUMOR_PEER": f"peer{index}"}))
        for peer in peers:
            assert "warning" not in peer.communicate(timeout=120)[1]
            assert peer.returncode == 0


def test_newcomers_join_by_one_address_over_ipv6_and_tls(tmp_path, processes, daemon, monkeypatch):
    try:
        holders = [
            processes.enter_context(socket.create_server(("::1", 0), family=socket.AF_INET6))
            for _ in range(3)
        ]
    except OSError:
        pytest.skip("this machine has no IPv6")
    a, b, c = [f"[::1]:{holder.getsockname()[1]}" for holder in holders]
    for holder in holders:
        holder.close()
    peers = [{"name": "a", "address": a}, {"name": "b", "address": b}]
    (tmp_path / "t.yaml").write_text(json.dumps({"tls": "keys", "peers": peers}))
    monkeypatch.delenv("RUMOR_TOKEN")
    run("rumor", "certs", tmp_path / "t.yaml", "--name", "c", "--name", "d")
    tls = ["--tls", tmp_path / "keys"]
    daemons = [daemon("a"), daemon("b"), daemon("c", "--join", b, "--address", c, *tls)]
    daemons.append(daemon("d", "--join", a, *tls))
    wait_for_members(tmp_path, "abcd", 4)
    assert (
        events_of(tmp_path, "c", "start")[0]["steps"]
        == events_of(tmp_path, "a", "start")[0]["steps"]
    )

    assert "no peer has answered" in refusal("rumor", "stop", a)
    # "d" only dials, so its own status is known only once it has sent it to a neighbour.
    wait_for(lambda: states(a, *tls) == dict.fromkeys("abcd", "training"))
    run("rumor", "stop", "--topology", tmp_path / "t.yaml")
    assert [it.wait(60) for it in daemons] == [0] * 4


def test_min_peers_stops_with_a_checkpoint(tmp_path, start):
    daemons = start(
        ["a", "b"], ["--set", "gossip.min_peers=2", "--set", "checkpoint_every=1000000"]
    )
    wait_for(lambda: is_training(tmp_path, "b"))
    daemons["a"].kill()
    assert (
        'min_peers is 2, but the run is down to 1. It has lost "a"'
        in daemons["b"].communicate(timeout=60)[1]
    )
    assert daemons["b"].returncode == 3
    assert len(list(tmp_path.glob("checkpoints/b-*.ckpt"))) == 1


def test_peers_with_other_data_do_not_train(tmp_path, start):
    labels = write_idx(tmp_path / "other") / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-4] + bytes([2, 2, 2, 2]))
    for line in errors_of(start(["a", "b"], ["--set", "data.path=other"]).values(), 60):
        assert 'differ in their term "test data"' in line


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
        (["--set", "data.normalise=false"], {}, 'differ in their term "data.normalise"'),
        (["--set", "model.hidden=[17]"], {}, '"b" has weight "fc1.weight" float32[17, 196]'),
    ],
)
def test_a_neighbour_that_differs_is_named_at_both_ends(start, flags, env, cause):
    for line in errors_of(start(["a", "b"], flags, env).values(), 60):
        assert cause in line


def test_peers_say_so_when_their_optimizers_differ_and_a_diverging_one_fails(start):
    daemons = start(["a", "b", "c"], ["--set", "optimizer.lr=1e4"])
    errors = daemons["c"].communicate(timeout=120)[1]
    assert 'differ in their optimizer: "c" has sgd, lr 10000' in errors
    assert 'error: a weight of tensor "fc' in errors
    assert daemons["a"].poll() is None


def test_the_smaller_side_of_a_partition_writes_its_results_apart(tmp_path, start):
    """Peer c sleeps until the others have finished."""
    daemons = start(["a", "b", "c"], flags=["--set", "steps=3000"])
    wait_for(lambda: is_training(tmp_path, "c"))
    daemons["c"].send_signal(signal.SIGSTOP)
    assert [daemons[name].wait(120) for name in "ab"] == [0, 0]
    daemons["c"].send_signal(signal.SIGCONT)
    assert "ended apart from the others" in daemons["c"].communicate(timeout=120)[1]
    for folder, left_out in [(tmp_path, ["c"]), (tmp_path / "apart-c", ["a", "b"])]:
        assert json.loads((folder / "summary.json").read_text())["left_out"] == left_out
        assert (folder / "model.safetensors").exists()


def test_a_run_saves_its_model_over_an_unrelated_larger_runs(tmp_path, job, processes):
    slow = processes.start("rumord", "--out", tmp_path / "out", "--set", "steps=5000", job)
    wait_for(lambda: is_training(tmp_path / "out", "peer0"))
    slow.send_signal(signal.SIGSTOP)
    topology = processes.topology(tmp_path / "t.yaml", ["a", "b"])
    run("rumor", "launch", "--topology", topology, "--out", tmp_path / "out", job)
    slow.send_signal(signal.SIGCONT)
    assert slow.wait(120) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [peer["name"] for peer in summary["peers"]] == ["peer0"]


def test_a_quorum_starts_without_the_first_peer_which_then_takes_its_share(
    tmp_path, processes, daemon
):
    processes.topology(tmp_path / "t.yaml", ["first", "b", "c"])
    wan = ["--set", "gossip.preset=wan", "--set", "gossip.start_peers=2"]
    daemons = {name: daemon(name, *wan) for name in ["b", "c"]}
    wait_for_members(tmp_path, daemons, 2)
    daemons["first"] = daemon("first", *wan)
    wait_for_members(tmp_path, daemons, 3)
    starts = {name: events_of(tmp_path, name, "start")[0] for name in daemons}
    assert [it["samples"] for it in starts.values()] == [150, 150, pytest.approx(100, abs=2)]
    assert starts["first"]["first_step"] > 0
    run("rumor", "stop", tmp_path / "t.yaml")
    assert [it.wait(60) for it in daemons.values()] == [0, 0, 0]
    assert 'starting without peer "first"' in daemons["b"].stderr.read()


def test_a_run_that_waits_for_its_links_names_the_preset_once(tmp_path, processes):
    script = (
        "import numpy as np, rumor\n"
        "weights = np.zeros(100_000, np.float32)\n"
        "with rumor.Peer([weights]) as peer:\n"
        "    for step in range(14):\n"
        "        weights += np.random.default_rng(step).normal(0, 0.01, weights.size)\n"
        "        peer.step()\n"
    )
    with Hosts(2) as hosts:
        shared = {"RUMOR_TOPOLOGY": str(hosts.topology(tmp_path / "t.yaml")), "RUMOR_TOKEN": "it"}
        peers = []
        for index in range(2):
            hosts.throttle(index, "2mbit")
            own = {**shared, "RUMOR_PEER": f"peer{index}"}
            peers.append(processes.start(*hosts.on(index), sys.executable, "-c", script, env=own))
        for peer in peers:
            assert peer.communicate(timeout=120)[1].count('With preset="wan"') == 1
