"""The real torchrun and Open MPI, on one host and across several."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness import assert_gossiped, refusal, run
from hosts import Hosts

SCRIPT = Path(__file__).with_name("report.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
TOKEN = {"RUMOR_TOKEN": "a token for tests"}


def assert_trained(out, peers):
    summary = json.loads((out / "summary.json").read_text())
    assert len(summary["peers"]) == peers
    assert summary["test_accuracy"] > 90


def assert_succeed(processes):
    for process in processes:
        output = process.communicate(timeout=240)
        assert process.returncode == 0, output


def test_torchrun_on_one_host(tmp_path, processes):
    port = processes.port().getsockname()[1]
    run(*TORCHRUN, "--master-port", port, "--nproc-per-node", 4, SCRIPT, tmp_path)
    assert_gossiped(tmp_path, 4)


def test_mpirun_on_one_host(tmp_path, job):
    run(*MPIRUN, "-n", 3, sys.executable, SCRIPT, tmp_path)
    assert_gossiped(tmp_path, 3)
    run(
        *MPIRUN, "-n", 4, "rumord", "--out", tmp_path, "--set", "gossip.graph={kind: complete}", job
    )
    assert_trained(tmp_path, 4)
    assert json.loads((tmp_path / "summary.json").read_text())["peers"][0]["degree"] == 3


def test_a_launchers_rank_picks_a_peer_of_a_topology_file(tmp_path, job, processes):
    topology = processes.topology(tmp_path / "t.yaml", ["a", "b"])
    run(*MPIRUN, "-n", 2, "rumord", "--topology", topology, "--out", tmp_path, job)
    assert_trained(tmp_path, 2)


def test_torchrun_across_hosts(tmp_path, job, processes):
    script = '"$0" "$1" "$2" && rumord --out "$2" "$3"'
    command = ["--no-python", "sh", "-c", script, sys.executable, SCRIPT, tmp_path, job]
    with Hosts(3) as hosts:
        flags = ["--nnodes", 3, "--nproc-per-node", 2, "--master-addr", hosts.addresses[0]]
        assert_succeed(
            [
                processes.start(
                    *hosts.on(i), *TORCHRUN, *flags, "--node-rank", i, *command, env=TOKEN
                )
                for i in range(3)
            ]
        )
    assert_gossiped(tmp_path, 6)
    assert_trained(tmp_path, 6)


def test_mpirun_across_hosts(tmp_path, job):
    with Hosts(2) as hosts:
        # Stands in for ssh. Open MPI tells hosts apart by their names.
        agent = tmp_path / "agent"
        enter = " ".join([*hosts.on(1), "unshare", "--uts"])
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "hostname second; $*"\n')
        agent.chmod(0o755)
        env = {
            **os.environ,
            **TOKEN,
            "OMPI_MCA_plm_rsh_agent": agent,
            "PRTE_MCA_plm_ssh_agent": agent,
        }
        flags = ["--host", ",".join(f"{address}:2" for address in hosts.addresses), "-n", 4]
        mpirun = [*hosts.on(0), *MPIRUN, *flags, "-x", "RUMOR_TOKEN", "-x", "PYTHONPATH"]
        daemon = ["rumord", "--out", tmp_path, job]
        assert "RUMOR_RENDEZVOUS=HOST:PORT" in run(*mpirun, *daemon, env=env, ok=False).stderr

        mpirun += ["-x", f"RUMOR_RENDEZVOUS={hosts.addresses[0]}:7400"]
        run(*mpirun, sys.executable, SCRIPT, tmp_path, env=env)
        run(*mpirun, *daemon, env=env)
    assert_gossiped(tmp_path, 4)
    assert_trained(tmp_path, 4)


def test_meeting_beyond_loopback_needs_a_token(tmp_path, job):
    env = {**os.environ, "RANK": "0", "WORLD_SIZE": "2", "RUMOR_RENDEZVOUS": "node1.invalid:7400"}
    assert "Export RUMOR_TOKEN" in refusal("rumord", "--out", tmp_path, job, env=env)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [({"RUMOR_TOKEN": "wrong"}, "wrong token"), ({"WORLD_SIZE": "3"}, "list of peers")],
)
def test_a_rank_that_differs_is_named_at_the_rendezvous(tmp_path, processes, odd, cause):
    address = f"127.0.0.1:{processes.port().getsockname()[1]}"
    env = {**TOKEN, "WORLD_SIZE": "2", "RUMOR_RENDEZVOUS": address}
    for peer in [
        processes.start(sys.executable, SCRIPT, tmp_path, env={**env, "RANK": "0"}),
        processes.start(sys.executable, SCRIPT, tmp_path, env={**env, "RANK": "1", **odd}),
    ]:
        assert cause in peer.communicate(timeout=60)[1]


def test_a_link_that_takes_longer_than_the_timeout_for_a_diff_stays_up(processes):
    script = (
        "import numpy, rumor\n"
        "x = numpy.zeros(300_000, 'f4')\n"
        "with rumor.Peer([x], failure_timeout=2.5) as peer:\n"
        "    x += numpy.random.rand(x.size)\n"
        "    peer.step(), peer.replica(peer.neighbours[0])"
    )
    with Hosts(2) as hosts:
        env = {**TOKEN, "WORLD_SIZE": "2", "RUMOR_RENDEZVOUS": f"{hosts.addresses[0]}:7400"}
        shape = "tc qdisc add dev eth0 root tbf rate 500kbit burst 4kb limit 1mb"
        peers = []
        for rank in range(2):
            run(*hosts.on(rank), *shape.split())
            command = [*hosts.on(rank), sys.executable, "-c", script]
            peers.append(processes.start(*command, env={**env, "RANK": str(rank)}))
        assert_succeed(peers)
