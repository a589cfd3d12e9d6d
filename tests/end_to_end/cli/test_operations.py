"""status, check, the metrics and the health service, on running peers."""

import json
import shutil
import socket
import sys
import urllib.error
import urllib.parse
import urllib.request

import grpc
import pytest

from harness import run, wait_for
from hosts import Hosts

LOOP = """
import sys, time, numpy as np, rumor
weights = np.zeros(int(sys.argv[1]), np.float32)
peer = rumor.Peer([weights])
noise = np.random.default_rng(peer.rank).random(weights.size, np.float32)
while True:
    time.sleep(0.5 if peer.name in sys.argv[2:] else 0.02)
    weights += noise
    peer.report_loss(peer.rank + 0.5)
    peer.step()
"""
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RUMOR_TOKEN", "secret")


@pytest.fixture
def cluster(tmp_path, processes):
    """A file with a ring of four, of which c only dials; and the addresses."""
    addresses = {name: processes.address() for name in "abd"}
    peers = [{"name": name, "address": address} for name, address in addresses.items()]
    peers.insert(2, {"name": "c", "dial_only": True})
    (tmp_path / "t.yaml").write_text(json.dumps({"peers": peers}))
    return tmp_path / "t.yaml", addresses


def start_peer(processes, file, name, *arguments, on=(), **variables):
    variables |= {"RUMOR_TOPOLOGY": str(file), "RUMOR_PEER": name}
    return processes.start(*on, sys.executable, "-c", LOOP, *arguments, env=variables)


def status_when(condition, processes, *command):
    """Follows `status --watch` until it shows that."""
    for _ in range(600):
        watch = processes.start(*command, "--watch", "--every", 0.2, "--json")
        for _, line in zip(range(300), watch.stdout, strict=False):
            if condition(status := json.loads(line)):
                return status, watch
        assert watch.poll() is not None or watch.wait(5) == 3, status
    pytest.fail("no peer answered")


def blamed(status):
    return [(it["kind"], *it["peers"]) for it in status["trouble"]]


def test_status_names_a_slow_peer_even_one_that_only_dials(cluster, processes):
    file, addresses = cluster
    peers = [start_peer(processes, file, name, 1000, "c") for name in "abcd"]
    status, watch = status_when(
        lambda it: blamed(it) == [("slow_peer", "c")] and it["peers"][2].get("step", 0) > 3,
        *(processes, "rumor", "status", addresses["a"]),
    )
    assert [(it["name"], it["loss"]) for it in status["peers"]] == [
        (name, rank + 0.5) for rank, name in enumerate("abcd")
    ]
    assert status["peers"][2]["step_seconds"] >= 0.5
    links = {it["from"] + it["to"]: it for it in status["links"]}
    assert sorted(links) == ["ab", "ad", "ba", "bc", "cb", "cd", "da", "dc"]
    assert links["bc"]["seconds_waiting"] > links["ba"]["seconds_waiting"]
    assert all(it["bytes_sent"] > 1000 and it["disagreement"] > 0 for it in links.values())
    assert all(it["round_trip_seconds"] > 0 for it in links.values())
    assert "Trouble: c is slow: it works" in run("rumor", "status", addresses["b"]).stdout

    peers[0].kill()
    assert any(("absent", "a") in blamed(json.loads(line)) for line in watch.stdout)
    for peer in peers:
        peer.kill()
    assert "no peer answers any more" in watch.communicate(timeout=60)[1]
    assert watch.returncode == 0


def test_status_names_the_links_of_a_slow_uplink(tmp_path, processes):
    with Hosts(4) as hosts:
        hosts.throttle(2, "4mbit")
        file = hosts.topology(tmp_path / "t.yaml")
        for rank in range(4):
            start_peer(processes, file, f"peer{rank}", 100_000, on=hosts.on(rank))
        expected = [("slow_link", "peer1", "peer2"), ("slow_link", "peer2", "peer3")]
        command = [*hosts.on(0), "rumor", "status", "10.77.0.1:7400"]
        status, _ = status_when(lambda it: blamed(it) == expected, processes, *command)
        assert status["peers"][1]["step_seconds_waiting"] > 0
        processes.close()


def results_of(output):
    return {it["name"]: it["result"] for it in json.loads(output)["peers"]}


def test_check_finds_each_address_before_any_peer_runs(cluster, processes):
    file, _ = cluster
    nobody = run("rumor", "check", file, ok=False)
    assert nobody.stdout.count("nothing listens") == 3
    checks = [processes.start("rumor", "check", file, "--name", it, "--json") for it in "abcd"]
    for check in checks:
        output = check.communicate(timeout=100)[0]
        assert results_of(output) == {"a": "ok", "b": "ok", "c": "dial_only", "d": "ok"}
        assert check.returncode == 0


def test_check_tells_a_wrong_token_and_a_wrong_file_and_harms_no_peer(cluster, processes):
    file, _ = cluster
    waiting = start_peer(processes, file, "a", 10)
    processes.start("rumor", "check", file, "--name", "b", env={"RUMOR_TOKEN": "other"})
    other = file.with_name("other.yaml")
    other.write_text(json.dumps({"run": "old", **json.loads(file.read_text())}))
    processes.start("rumor", "check", other, "--name", "d")
    result = run("rumor", "check", file, "--wait", 100, "--json", ok=False)
    assert results_of(result.stdout) == {
        "a": "ok",
        "b": "refused",
        "c": "dial_only",
        "d": "differs",
    }
    assert "wrong token" in result.stdout
    assert (result.returncode, waiting.poll()) == (3, None)


def free_ports(count):
    """The first of that many in a row, below those that the system hands out."""
    for first in range(21_000, 30_000, 50):
        with socket.socket() as probe:
            if all(probe.connect_ex(("127.0.0.1", first + it)) for it in range(count)):
                return first
    pytest.fail("no free ports")


def fetch(url):
    try:
        return DIRECT.open(url, timeout=30).read().decode()
    except (urllib.error.URLError, ConnectionError):
        return ""


def test_prometheus_scrapes_every_peer(tmp_path, processes):
    if not shutil.which("prometheus"):
        pytest.skip("this needs prometheus")
    file = processes.topology(tmp_path / "t.yaml", "ab")
    port = free_ports(3)
    for name in "ab":
        start_peer(processes, file, name, 1000, RUMOR_METRICS=str(port))
    targets = [{"targets": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}]
    job = {"job_name": "rumor", "scrape_interval": "500ms", "static_configs": targets}
    (tmp_path / "p.yml").write_text(json.dumps({"scrape_configs": [job]}))
    server = f"127.0.0.1:{port + 2}"
    processes.start(
        "prometheus", "--config.file=p.yml", f"--web.listen-address={server}", cwd=tmp_path
    )

    def query(text):
        reply = fetch(f"http://{server}/api/v1/query?query={urllib.parse.quote(text)}")
        rows = json.loads(reply)["data"]["result"] if reply else []
        return {it["metric"]["peer"]: float(it["value"][1]) for it in rows}

    wait_for(lambda: len(query("rate(rumor_link_sent_bytes_total[1m]) > 0")) == 2)
    assert query("rumor_loss") == {"a": 0.5, "b": 1.5}
    assert query("rumor_members") == {"a": 2, "b": 2}
    assert list(query('rumor_link_round_trip_seconds{neighbour="b"}')) == ["a"]
    assert fetch(f"http://127.0.0.2:{port}/metrics") == ""


def test_a_wrong_metrics_address_is_refused(job, processes):
    taken = processes.port()
    taken.listen()
    for value, cause in [
        ("node1:7500", "must be a port or IP:PORT"),
        (70000, "not a number from 1 to 65535"),
        (taken.getsockname()[1], "cannot serve metrics"),
    ]:
        command = ["rumord", "--out", job.parent, "--set", f"gossip.metrics={value}", job]
        assert cause in run(*command, ok=False).stderr


def test_a_waiting_peer_answers_the_standard_health_check(cluster, processes):
    file, addresses = cluster
    start_peer(processes, file, "a", 10)
    with grpc.insecure_channel(addresses["a"], [("grpc.enable_http_proxy", 0)]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        serving = b"\x08\x01"
        assert check(b"", timeout=100, wait_for_ready=True) == serving
        assert check(b"\x0a\x11rumor.wire.Gossip", timeout=100) == serving
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(b"\x0a\x01x", timeout=100)
