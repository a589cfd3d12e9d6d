"""Measures what faults cost the demo job. `./dev bench faults` runs it."""

import itertools
import json
import signal
import sys

import pytest

from harness import ROOT, events_of, last_step, launch, wait_for, wait_for_members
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
