"""What docs/guides/security.md says of tokens, certificates and the relay."""

import contextlib
import hmac
import json
import os
import resource
import shutil
import socket
import struct
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import rumor
from harness import refusal, run, wait_for
from hosts import Hosts
from taps import BitFlipper, Tap, endpoint

TOKEN = "a secret that must not travel"
# Says when it has started, and then takes steps until its input closes.
PEER = """
import select, sys, rumor
with rumor.Peer([], failure_timeout=3600) as peer:
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        peer.step()
"""
# Messages of proto/relay.proto, as they are encoded.
CALL, ACCEPTED, GONE = b"\x08\x01", b"\x08\x01", b"\x08\x04"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RUMOR_TOKEN", TOKEN)


def write_topology(path, peers, **more):
    path.write_text(json.dumps({"peers": peers, **more}))
    return path


def hidden(names):
    return [{"name": name, "dial_only": True} for name in names]


def start_relay(processes, *flags, **variables):
    address = processes.address()
    processes.start("rumor", "relay", "--listen", address, *flags, env=variables).stderr.readline()
    return address


def start_peers(processes, file, names, **variables):
    variables["RUMOR_TOPOLOGY"] = str(file)
    peers = [
        processes.start(sys.executable, "-c", PEER, env={**variables, "RUMOR_PEER": it}, stdin=-1)
        for it in names
    ]
    for peer in peers:
        assert peer.stdout.readline(), peer.stderr.read()
    return peers


def train_pair(file, options_of=lambda name: {}):
    """Runs peers a and b on threads. Returns the bytes of the weights that a has sent to b."""
    sent = np.random.default_rng(0).random(1000, np.float32)

    def take_part(name):
        weights = sent.copy() if name == "a" else np.zeros_like(sent)
        with rumor.Peer([weights], topology=file, name=name, **options_of(name)) as peer:
            peer.average()
        assert np.array_equal(weights, sent)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(take_part, "ab"))
    return sent.tobytes()


@pytest.mark.parametrize("tls", [False, True])
def test_only_tls_keeps_a_changed_bit_from_reaching_rumor(tmp_path, processes, capfd, tls):
    address = processes.address()
    # Without TLS, aim at a run of equal weights. A changed bit in gRPC's own framing would only
    # break the connection.
    pattern = rb".{1000}" if tls else rb"(.{4})\1{63}"
    with BitFlipper(address, pattern, spared_bytes=100_000) as tap:
        peers = [{"name": "a", "address": tap.address, "listen": address}]
        peers += [{"name": "b", "address": processes.address()}]
        file = write_topology(tmp_path / "t.yaml", peers, **{"tls": "certs"} if tls else {})
        if tls:
            run("rumor", "certs", file, "--out", tmp_path / "certs")

        def take_part(name):
            weights = np.zeros(20_000, np.float32)
            with rumor.Peer([weights], topology=file, name=name, codec="fp32") as peer:
                for _ in range(10):
                    weights += np.float32(name == "a")
                    peer.step()
                peer.average()
            return weights

        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(take_part, "ab"))
    assert tap.has_flipped
    # TLS ends the connection, and the link goes on from the last good byte on a new one.
    assert ("lost the link" in capfd.readouterr().err) != tls
    assert not tls or all((it == 5).all() for it in results)


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("relayed", [False, True])
def test_the_token_never_travels_and_only_tls_hides_the_weights(tmp_path, processes, relayed, tls):
    run("rumor", "certs", "--name", "a", "--name", "b", "--out", tmp_path / "certs")
    more = {"tls": "certs"} if tls else {}
    target = start_relay(processes) if relayed else processes.address()
    with Tap(target) as tap:
        direct = [{"name": "a", "address": tap.address, "listen": target}, *hidden("b")]
        more |= {"relay": tap.address} if relayed else {}
        peers = hidden("ab") if relayed else direct
        weights = train_pair(write_topology(tmp_path / "t.yaml", peers, **more))
        assert sum(map(len, tap.records)) > len(weights)
        assert tap.has_seen(weights[100:164]) == (not tls)
        assert not tap.has_seen(TOKEN.encode())


def test_with_both_set_a_caller_needs_the_token_and_a_certificate(tmp_path, processes):
    file = processes.topology(tmp_path / "t.yaml", "ab")
    address = json.loads(file.read_text())["peers"][0]["address"]
    certs = tmp_path / "certs"
    run("rumor", "certs", file, "--name", "new", "--out", certs)
    metrics = processes.address()
    first, _ = start_peers(processes, file, "ab", RUMOR_TLS=str(certs))

    wrong = {**os.environ, "RUMOR_TOKEN": "guess"}
    for command in ["status", "stop"]:
        assert "wrong token" in refusal("rumor", command, address, "--tls", certs, env=wrong)
        assert "no peer has answered" in refusal("rumor", command, address)
    newcomer = {"join": address, "name": "new", "tls": certs}
    with pytest.raises(rumor.PeerFailure, match="wrong token"):
        rumor.Peer([], token="guess", **newcomer)
    assert any("refused a link: wrong token" in line for line in first.stderr)

    with rumor.Peer([], failure_timeout=3600, metrics=metrics, **newcomer) as peer:
        wait_for(lambda: peer.members == ["a", "b", "new"])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"rumor_members" in direct.open(f"http://{metrics}/metrics").read()


def test_under_tls_the_health_service_needs_a_certificate_but_no_token(tmp_path, processes):
    file = processes.topology(tmp_path / "t.yaml", "ab")
    address = json.loads(file.read_text())["peers"][0]["address"]
    run("rumor", "certs", file, "--out", tmp_path)
    start_peers(processes, file, "ab", RUMOR_TLS=str(tmp_path))
    files = [(tmp_path / it).read_bytes() for it in ["ca.crt", "peers/b.key", "peers/b.crt"]]
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.ssl_target_name_override", "peer.rumor.invalid"),
    ]

    def check(*files):
        with grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=100)

    assert check(*files) == b"\x08\x01"
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        check(files[0])


def test_a_peer_needs_only_the_authoritys_certificate_and_its_own_two_files(tmp_path, processes):
    made = tmp_path / "made"
    run("rumor", "certs", "--name", "a", "--name", "b", "--out", made)
    for name in "ab":
        (tmp_path / name / "peers").mkdir(parents=True)
        for file in ["ca.crt", f"peers/{name}.crt", f"peers/{name}.key"]:
            shutil.copy(made / file, tmp_path / name / file)
    train_pair(processes.topology(tmp_path / "t.yaml", "ab"), lambda it: {"tls": tmp_path / it})
    for key in ["ca.key", "peers/a.key"]:
        assert "NIST CURVE: P-256" in run("openssl", "pkey", "-in", made / key, "-text").stdout


BOTH_USES = "extendedKeyUsage=serverAuth,clientAuth"
DNS_NAME = "subjectAltName=DNS:peer.rumor.invalid"


def issue_with_openssl(folder, *extensions):
    """Makes an authority, and has it sign certificates for the peers a and b."""

    def issue(stem, name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{stem}.key", "-out", f"{stem}.crt"]
        run("openssl", "req", "-x509", *key, *files, "-subj", f"/CN={name}", *flags, cwd=folder)

    (folder / "peers").mkdir()
    issue("ca", "Our own authority")
    added = [f"-addext={it}" for it in extensions]
    for name in "ab":
        issue(f"peers/{name}", name, "-CA", "ca.crt", "-CAkey", "ca.key", *added)


# A certificate that names no use allows all of them.
@pytest.mark.parametrize("extensions", [[BOTH_USES, DNS_NAME], [DNS_NAME]])
def test_certificates_from_another_authority_work(tmp_path, processes, extensions):
    issue_with_openssl(tmp_path, *extensions)
    train_pair(processes.topology(tmp_path / "t.yaml", "ab"), lambda name: {"tls": tmp_path})


@pytest.mark.parametrize(
    ("extensions", "complaint"),
    [
        ([BOTH_USES], r"the DNS name peer\.rumor\.invalid"),
        (["extendedKeyUsage=serverAuth", DNS_NAME], "must allow both server and client use"),
        (["extendedKeyUsage=clientAuth", DNS_NAME], "must allow both server and client use"),
    ],
)
def test_a_peer_refuses_its_certificate_without_the_dns_name_or_both_uses(
    tmp_path, processes, extensions, complaint
):
    issue_with_openssl(tmp_path, *extensions)
    file = processes.topology(tmp_path / "t.yaml", "ab")
    with pytest.raises(ValueError, match=complaint):
        rumor.Peer([], topology=file, name="a", tls=tmp_path)


def listening_ports(pid):
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(descriptor))
    tables = [it.read_text() for it in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()]
    return [it[1].split(":") for it in rows if it[3] == "0A" and f"socket:[{it[9]}]" in sockets]


def test_a_hidden_peer_listens_on_loopback_and_asks_for_the_token_there(tmp_path, processes):
    file = write_topology(tmp_path / "t.yaml", hidden("ab"), relay=start_relay(processes))
    first, _ = start_peers(processes, file, "ab")
    wait_for(lambda: len(listening_ports(first.pid)) == 1)
    [(host, port)] = listening_ports(first.pid)
    assert host.endswith("0100007F")
    wrong = {**os.environ, "RUMOR_TOKEN": "guess"}
    assert "wrong token" in refusal("rumor", "status", f"127.0.0.1:{int(port, 16)}", env=wrong)


def test_a_hidden_peer_and_a_relayed_link_each_take_two_connections(tmp_path, processes):
    with Tap(start_relay(processes)) as tap:
        file = write_topology(tmp_path / "t.yaml", hidden("abcd"), relay=tap.address, graph="ring")
        start_peers(processes, file, "abcd")
        connections = 2 * 4 + 2 * 4
        wait_for(lambda: len(tap.open_directions) == 2 * connections)


def test_the_relay_keeps_runs_with_another_name_or_other_peers_apart(tmp_path, processes):
    relay = start_relay(processes)
    start_peers(processes, write_topology(tmp_path / "t.yaml", hidden("ab"), relay=relay), "ab")
    run("rumor", "check", tmp_path / "t.yaml")
    for names, more in [("ab", {"run": "other"}), ("abc", {})]:
        other = write_topology(tmp_path / "other.yaml", hidden(names), relay=relay, **more)
        assert run("rumor", "check", other, ok=False).stdout.count("not connected") == len(names)


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def receive(connection):
    length = int.from_bytes(connection.recv(2, socket.MSG_WAITALL), "little")
    return connection.recv(length, socket.MSG_WAITALL)


def connect(processes, address):
    """Returns a connection to the relay, and the nonce of its challenge."""
    connection = processes.enter_context(socket.create_connection(endpoint(address)))
    return connection, receive(connection)[-64:]


def listen_as(name, connection, nonce):
    """Returns the relay's verdict on a request to take the calls for that name."""
    return ask(field(3, name.encode()) + b"\x31" + struct.pack("<d", 600), connection, nonce)


def ask(request, connection, nonce):
    mac = hmac.digest(TOKEN.encode(), b"rumor relay " + nonce + request, "sha256")
    proof = field(1, request) + field(2, mac)
    connection.sendall(len(proof).to_bytes(2, "little") + proof)
    return receive(connection)


def test_the_relay_refuses_a_proof_of_an_earlier_challenge(processes):
    relay = start_relay(processes)
    first, nonce = connect(processes, relay)
    assert listen_as("a", first, nonce) == ACCEPTED
    assert b"wrong token" in listen_as("a", connect(processes, relay)[0], nonce)


def test_the_257th_caller_without_a_proof_replaces_the_oldest(processes):
    relay = start_relay(processes)
    callers = [connect(processes, relay) for _ in range(257)]
    assert listen_as("a", *callers[1]) == ACCEPTED
    with pytest.raises(ConnectionError):
        listen_as("b", *callers[0])


def test_a_caller_without_a_proof_is_dropped_but_not_before_15_s(processes):
    relay = start_relay(processes)
    began = time.monotonic()
    connection, _ = connect(processes, relay)
    connection.settimeout(120)
    with contextlib.suppress(ConnectionResetError):
        assert connection.recv(1) == b""
    assert time.monotonic() - began >= 15


def test_a_call_for_a_peer_that_has_left_is_refused_but_not_before_0_3_s(processes):
    relay = start_relay(processes)
    callee, caller = connect(processes, relay), connect(processes, relay)
    assert listen_as("a", *callee) == ACCEPTED
    began = time.monotonic()
    callee[0].shutdown(socket.SHUT_WR)
    assert ask(CALL + field(3, b"a"), *caller) == GONE
    assert time.monotonic() - began >= 0.3


def test_the_relay_admits_16384_connections(processes):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 17_000:
        pytest.skip("this needs a limit of 17,000 open files")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 7400)) == 0

    def fill(hosts):
        hosts.move_to(0)
        wait_for(is_listening)
        # With one destination, the system's search for a free port would take most of the time.
        addresses = [f"127.0.0.{1 + it % 8}:7400" for it in range(16_385)]
        return [listen_as(f"p{i}", *connect(processes, it)) for i, it in enumerate(addresses)]

    # A namespace keeps these connections from using up the ports of other tests.
    with Hosts(1) as hosts, ThreadPoolExecutor(1) as pool:
        processes.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        command = ["rumor", "relay", "--listen", "0.0.0.0:7400"]
        processes.start(*hosts.on(0), *command, env={"RUMOR_LOG": "off"})
        *admitted, last = pool.submit(fill, hosts).result()
        processes.close()
    assert set(admitted) == {ACCEPTED}
    assert b"it is full" in last


def test_insecure_lets_a_relay_without_credentials_listen_beyond_loopback(processes):
    with Hosts(1) as hosts:
        command = ["rumor", "relay", "--listen", f"{hosts.addresses[0]}:7400", "--insecure"]
        relay = processes.start(*hosts.on(0), *command, env={"RUMOR_TOKEN": ""})
        assert "admits anyone" in relay.stderr.readline()
        processes.close()
