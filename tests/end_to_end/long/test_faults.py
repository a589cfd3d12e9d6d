"""Measures what faults cost the demo job. `./dev bench faults` runs it."""

import contextlib
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import ROOT, events_of, last_step, launch, peer_pid, wait_for, wait_for_members
from hosts import Hosts

JOB = "examples/fashion-mnist.yaml"
NAMES = [f"peer{rank}" for rank in range(8)]
VICTIMS = [0, 4]
SURVIVORS = [name for rank, name in enumerate(NAMES) if rank not in VICTIMS]
TIMEOUT = 10


def start_job(processes, hosts, out, steps):
    flags = ["--topology", hosts.topology(out / "t.yaml"), "--out", out]
    flags += ["--set", "log_every=1", "--set", f"steps={steps}"]
    daemons = [
        processes.start(
            *hosts.on(rank),
            "rumord",
            *flags,
            "--name",
            name,
            JOB,
            cwd=ROOT,
            env={"RUMOR_TOKEN": "t"},
        )
        for rank, name in enumerate(NAMES)
    ]
    wait_for(lambda: last_step(out, "peer0")["step"] >= 350)
    return daemons


def finish(daemons, out):
    """The summary, and the longest time between two steps of a survivor."""
    assert [daemon.wait(600) for daemon in daemons] == [0] * len(daemons)
    pause = max(
        after["seconds"] - before["seconds"]
        for name in SURVIVORS
        for before, after in itertools.pairwise(events_of(out, name))
    )
    return json.loads((out / "summary.json").read_text()), pause


def test_sigkill(tmp_path, processes):
    clean = launch(JOB, tmp_path / "clean", peers=8)["test_accuracy"]
    with Hosts(8) as hosts:
        daemons = start_job(processes, hosts, tmp_path, 700)
        for rank in reversed(VICTIMS):
            daemons.pop(rank).kill()
        summary, pause = finish(daemons, tmp_path)
    accuracy = summary["test_accuracy"]
    print(f"\nSIGKILL: pause {pause:.2f} s; accuracy {accuracy:.2f}%, against {clean:.2f}% clean")
    assert summary["lost"] == ["peer0", "peer4"]
    assert pause < 1
    assert abs(accuracy - clean) <= 0.5


@pytest.mark.parametrize("fault", ["SIGSTOP", "nftables"])
def test_silence(tmp_path, processes, fault):
    with Hosts(8) as hosts:
        daemons = start_job(processes, hosts, tmp_path, 2500)

        def silence(on):
            for rank in VICTIMS:
                if fault == "SIGSTOP":
                    daemons[rank].send_signal(signal.SIGSTOP if on else signal.SIGCONT)
                else:
                    hosts.filter(rank, "drop" if on else None)

        silence(True)
        wait_for_members(tmp_path, SURVIVORS, 6)
        silence(False)
        wait_for_members(tmp_path, NAMES, 8)
        summary, pause = finish(daemons, tmp_path)
    print(f"\n{fault}: pause {pause:.2f} s; accuracy {summary['test_accuracy']:.2f}%")
    assert summary["lost"] == []
    assert pause <= TIMEOUT + 1


@pytest.mark.parametrize(
    ("name", "values", "hold", "rate"),
    [("GIL held for 30 s", 10, 3 * TIMEOUT, None), ("10 MB at 1 Mbit/s", 10_000_000, 0, "1mbit")],
)
def test_slowness(tmp_path, processes, name, values, hold, rate):
    script = f"""import ctypes, numpy, rumor, time
x = numpy.zeros({values}, 'f4')
peer = rumor.Peer([x], min_peers=2, overlap=False)
x += numpy.random.rand(x.size)
start = time.monotonic()
ctypes.PyDLL(None).sleep({hold} * peer.rank)  # PyDLL keeps the GIL.
peer.step()
assert len(peer.gather([])) == 2
print(f"{{peer.stats()['bytes_sent']}} bytes in {{time.monotonic() - start:.1f}} s")
"""
    with Hosts(2) as hosts:
        env = {"RUMOR_TOPOLOGY": str(hosts.topology(tmp_path / "t.yaml")), "RUMOR_TOKEN": "t"}
        peers = []
        for rank in range(2):
            if rate:
                hosts.throttle(rank, rate)
            command = [*hosts.on(rank), sys.executable, "-c", script]
            peers.append(processes.start(*command, env={**env, "RUMOR_PEER": f"peer{rank}"}))
        for peer in peers:
            shown, errors = peer.communicate(timeout=300)
            assert (peer.returncode, "warning" in errors) == (0, False), errors
    print(f"\n{name}: not dropped; {shown}")


@pytest.mark.parametrize("algorithm", ["low_precision", "choco", "allreduce"])
def test_a_peer_that_wakes_does_not_set_the_others_back(tmp_path, processes, algorithm):
    command = [sys.executable, Path(__file__).with_name("sleeping_peer.py"), tmp_path, algorithm]
    launcher = processes.start("rumor", "launch", "-n", 3, "--out", tmp_path, "--", *command)
    wait_for((tmp_path / "wake").exists, 600)
    os.kill(peer_pid(launcher, "peer2"), signal.SIGCONT)
    assert launcher.wait(600) == 0
    for rank in range(2):
        losses, members = zip(*json.loads((tmp_path / f"{rank}.json").read_text()), strict=True)
        back = members.index(3)
        before, worst = losses[back - 1], max(losses[back:])
        print(f"\n{algorithm}, peer {rank}: loss {before:.3f} before, at most {worst:.3f} after")
        assert back > 0
        assert worst - before < 0.02


def test_staleness_with_a_slow_peer_costs_no_accuracy(tmp_path, processes):
    accuracies = []
    for staleness in [0, 8]:
        out = tmp_path / str(staleness)
        flags = ["-n", 8, "--out", out, "--set", f"gossip.staleness={staleness}"]
        launcher = processes.start("rumor", "launch", *flags, JOB, cwd=ROOT)
        wait_for(lambda out=out: last_step(out, "peer3")["step"] > 0)
        slow = peer_pid(launcher, "peer3")
        # This peer is stopped for half of the time.
        with contextlib.suppress(ProcessLookupError):
            for sent in itertools.cycle([signal.SIGSTOP, signal.SIGCONT]):
                os.kill(slow, sent)
                time.sleep(0.05)
        assert launcher.wait(600) == 0
        accuracies.append(json.loads((out / "summary.json").read_text())["test_accuracy"])
    print(f"\nstaleness 0: {accuracies[0]:.2f}%; staleness 8: {accuracies[1]:.2f}%")
    assert accuracies[0] - accuracies[1] <= 0.5
