"""rumor relay, and the peers and commands that go through it."""

import json
import select
import shutil
import signal
import socket
import struct
import sys

import numpy as np
import pytest

import rumor
from harness import refusal, run, wait_for
from hosts import homes

NAMES = "abc"
# Takes a step for each line that it reads, so the test decides where the faults fall.
STEPPER = """
import sys, numpy as np, rumor
weights = np.zeros(20_000, np.float32)
peer = rumor.Peer([weights], failure_timeout=30, min_peers=3)
for step, _ in enumerate(sys.stdin):
    weights += np.random.default_rng([peer.rank, step]).random(weights.size, np.float32)
    peer.step()
    print(flush=True)
peer.average()
np.save(sys.argv[1], weights)
peer.close()
"""
LOOP = """
import sys, time, numpy as np, rumor
peer = rumor.Peer([np.zeros(10, np.float32)], failure_timeout=float(sys.argv[1]))
try:
    while True:
        time.sleep(0.05)
        peer.step()
except rumor.Stopped:
    pass
"""


def hidden_peers(path, relay, **more):
    peers = [{"name": name, "dial_only": True} for name in NAMES]
    path.write_text(json.dumps({"relay": relay, "peers": peers, **more}))
    return path


def start_peer(processes, file, name, *arguments, on=(), **options):
    variables = {"RUMOR_TOPOLOGY": str(file), "RUMOR_PEER": name}
    return processes.start(*on, sys.executable, "-c", *arguments, env=variables, **options)


def simulate(steps):
    weights = [np.zeros(20_000, np.float32) for _ in NAMES]
    simulation = rumor.Simulation([[it] for it in weights])
    for step in range(steps):
        for rank, it in enumerate(weights):
            it += np.random.default_rng([rank, step]).random(it.size, np.float32)
        simulation.step()
    simulation.average()
    return weights[0]


def test_peers_behind_nat_train_through_a_relay_that_restarts(tmp_path, processes, monkeypatch):
    """Only links that lose nothing, and never start again, give the bits of the simulation."""
    monkeypatch.delenv("RUMOR_TOKEN", raising=False)
    with homes(3) as network:
        address = f"{network.server_address}:7400"
        file = hidden_peers(tmp_path / "t.yaml", address, tls="certs")
        run("rumor", "certs", file)
        (tmp_path / "public").mkdir()
        shutil.copy(tmp_path / "certs" / "ca.crt", tmp_path / "public")
        command = ["rumor", "relay", "--listen", address, "--tls", tmp_path / "public"]
        peers = [
            start_peer(processes, file, name, STEPPER, tmp_path / name, on=network.on(i), stdin=-1)
            for i, name in enumerate(NAMES)
        ]
        assert "cannot reach the relay" in peers[0].stderr.readline()

        def take_steps(fault):
            for peer in peers:
                print("\n\n", file=peer.stdin, flush=True)
            fault()
            for peer in peers * 3:
                assert peer.stdout.readline(), peer.stderr.read()

        def restart_relay():
            relay.kill()
            relay.wait()
            processes.start(*network.on_server(), *command)

        relay = processes.start(*network.on_server(), *command)
        take_steps(lambda: None)
        take_steps(restart_relay)
        take_steps(lambda: network.forget_connections(1))
        for peer in peers:
            peer.stdin.close()
        for name, peer in zip(NAMES, peers, strict=True):
            assert peer.wait(120) == 0
            log = peer.stderr.read()
            assert "lost the link" not in log
            assert log.count("resumed the link") >= 3
            assert np.array_equal(np.load(tmp_path / f"{name}.npy"), simulate(9))
        processes.close()


@pytest.fixture
def file(tmp_path, processes, monkeypatch):
    """A topology of hidden peers, whose relay runs on loopback."""
    monkeypatch.setenv("RUMOR_TOKEN", "secret")
    address = processes.address()
    assert (
        "with the token" in processes.start("rumor", "relay", "--listen", address).stderr.readline()
    )
    return hidden_peers(tmp_path / "t.yaml", address)


def watch_status(processes, target):
    return processes.start("rumor", "status", target, "--watch", "--every", 0.1, "--json")


def first_status(watch, condition):
    for _, line in zip(range(600), watch.stdout, strict=False):
        if condition(peers := {it["name"]: it for it in json.loads(line)["peers"]}):
            return peers
    pytest.fail("the status never showed that")


def links_are(**expected):
    return lambda peers: all(
        sorted(peers[name].get("links", "?")) == list(links) and peers[name]["steps"] > 2
        for name, links in expected.items()
    )


def test_status_waits_for_hidden_peers_sees_one_die_and_stop_ends_the_rest(file, processes):
    watch = watch_status(processes, file)
    assert "waiting, since no peer has answered" in watch.stderr.readline()
    # With this timeout, only the relay's word can end the links of the peer that dies.
    peers = {name: start_peer(processes, file, name, LOOP, 3600) for name in NAMES}
    first_status(watch, links_are(a="bc", b="ac", c="ab"))
    # It dies with a call unread, so its system resets the connection that brings the calls.
    peers["b"].send_signal(signal.SIGSTOP)
    processes.start("rumor", "status", file).communicate(timeout=60)
    peers.pop("b").kill()
    status = first_status(watch, links_are(a="c", c="a"))
    assert "has left the relay" in status["b"]["error"]

    # A peer that comes back counts its own steps from 0, and so has a smaller share.
    peers["b"] = start_peer(processes, file, "b", LOOP, 3600)
    status = first_status(watch, links_are(a="bc", b="ac", c="ab"))
    total = sum(it["steps"] for it in status.values())
    assert status["b"]["steps"] < status["b"]["step"]
    for it in status.values():
        assert it["share"] == pytest.approx(it["steps"] / total)
        assert it["steps_per_second"] == pytest.approx(1 / it["step_seconds"])
    assert "PACE" in run("rumor", "status", file).stdout

    assert run("rumor", "stop", file).stdout.count("stopping") >= 1
    assert [peer.wait(60) for peer in peers.values()] == [0, 0, 0]
    assert "no peer answers any more" in watch.communicate(timeout=50)[1]


def test_a_hidden_peer_that_sleeps_is_dropped_and_rejoins(file, processes):
    peers = {name: start_peer(processes, file, name, LOOP, 1) for name in NAMES}
    first_status(watch_status(processes, file), links_are(a="bc", b="ac", c="ab"))
    peers["b"].send_signal(signal.SIGSTOP)
    assert any('going on without "b"' in line for line in peers["a"].stderr)
    peers["b"].send_signal(signal.SIGCONT)
    assert any('joined by "b"' in line for line in peers["a"].stderr)


def test_one_address_leads_a_command_and_a_newcomer_to_the_hidden_peers(file, processes):
    topology = json.loads(file.read_text())
    address = processes.address()
    topology["peers"][0] = {"name": "a", "address": address}
    file.write_text(json.dumps({**topology, "graph": {"edges": [["a", "b"], ["b", "c"]]}}))
    peers = [start_peer(processes, file, name, LOOP, 3600) for name in NAMES]
    watch = watch_status(processes, address)
    processes.start(
        sys.executable, "-c", LOOP, 3600, env={"RUMOR_JOIN": address, "RUMOR_PEER": "d"}
    )
    first_status(watch, lambda it: "d" in it and links_are(c="b", d="a")(it))
    peers[0].kill()
    first_status(watch, links_are(b="cd", d="b"))


def test_check_reaches_hidden_peers_through_the_relay(file, processes):
    assert run("rumor", "check", file, ok=False).stdout.count("not connected") == 3
    checks = [processes.start("rumor", "check", file, "--name", name) for name in NAMES]
    for check in checks:
        assert check.communicate(timeout=100)[0].count("listens, through the relay") == 3
        assert check.returncode == 0


def test_a_wrong_token_ends_a_watch_at_once(file, monkeypatch):
    monkeypatch.setenv("RUMOR_TOKEN", "guess")
    assert "refuses this caller: wrong token" in refusal("rumor", "status", file, "--watch")


def test_status_says_that_the_relay_is_not_a_peer(file):
    relay = json.loads(file.read_text())["relay"]
    assert "If it is the relay, give the topology file" in refusal("rumor", "status", relay)


def test_the_relay_outlasts_callers_that_are_not_peers(file, processes):
    host, port = json.loads(file.read_text())["relay"].split(":")
    for text in [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x02\x00\xff\xff", b"\x00\x00"] * 70:
        processes.enter_context(socket.create_connection((host, int(port)))).sendall(text)
    processes.start("rumor", "check", file, "--name", "a")
    wait_for(lambda: "through the relay" in run("rumor", "check", file, ok=False).stdout)


def field(number, value):
    """A short field of bytes, as protobuf writes it."""
    return bytes([number << 3 | 2, len(value)]) + value


def receive(connection):
    length = int.from_bytes(connection.recv(2, socket.MSG_WAITALL), "little")
    return connection.recv(length, socket.MSG_WAITALL)


def test_the_relay_holds_back_a_sender_whose_receiver_does_not_read(processes):
    address = processes.port().getsockname()
    command = ["rumor", "relay", "--listen", f"127.0.0.1:{address[1]}"]
    processes.start(*command, env={"RUMOR_TOKEN": ""}).stderr.readline()
    listen, call, answer, accepted = 0, 1, 2, b"\x08\x01"

    def request(kind, name=b"a", ticket=b""):
        connection = processes.enter_context(socket.create_connection(address))
        receive(connection)
        patience = b"\x31" + struct.pack("<d", 600)
        proof = field(1, bytes([8, kind]) + field(3, name) + field(4, ticket) + patience)
        connection.sendall(len(proof).to_bytes(2, "little") + proof)
        return connection

    control = request(listen)
    assert receive(control) == accepted
    caller = request(call)
    ticket = receive(control)[2:]
    assert b"that call is over" in receive(request(answer, b"b", ticket))
    callee = request(answer, b"a", ticket)
    assert receive(caller) == receive(callee) == accepted

    data, sent = np.random.default_rng(0).bytes(64 << 20), 0
    while sent < len(data) and select.select([], [caller], [], 0.2)[1]:
        sent += caller.send(memoryview(data)[sent:], socket.MSG_DONTWAIT)
    assert 0 < sent < len(data)
    caller.close()
    assert callee.recv(len(data), socket.MSG_WAITALL) == data[:sent]


def test_launch_runs_a_relay_in_place_of_a_remote_one(tmp_path):
    file = hidden_peers(tmp_path / "t.yaml", "relay.invalid:7400")
    script = "import rumor; peer = rumor.Peer([]); assert peer.mean(peer.rank) == 1; peer.close()"
    flags = ["--topology", file, "--out", tmp_path / "out"]
    run("rumor", "launch", *flags, "--", sys.executable, "-c", script)


def test_a_relay_that_cannot_work_says_why(tmp_path, processes, monkeypatch):
    monkeypatch.delenv("RUMOR_TOKEN", raising=False)
    taken = processes.port()
    taken.listen()
    for flags, cause in [
        (["0.0.0.0:7400"], "beyond loopback, and admit anyone. Set RUMOR_TOKEN"),
        (["hub"], '--listen is "hub", with no port'),
        ([f"127.0.0.1:{taken.getsockname()[1]}"], "is already in use"),
        ([processes.address(), "--tls", tmp_path], "ca.crt"),
    ]:
        assert cause in refusal("rumor", "relay", "--listen", *flags)
    with pytest.raises(ValueError, match=r"listens at the relay .* with no token"):
        rumor.Peer([], topology=hidden_peers(tmp_path / "t.yaml", "relay.invalid:7400"), name="a")
