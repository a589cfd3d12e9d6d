"""A real Slurm cluster of two nodes, each in a network namespace. It needs root."""

import json
import os
import secrets
import subprocess
import sys

import pytest

from harness import ROOT, Processes, assert_gossiped, run, wait_for
from hosts import Hosts

SCRIPT = ROOT / "tests/end_to_end/launchers/report.py"
CONFIGURATION = """ClusterName=test
SlurmctldHost=node1({first})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr={first} CPUs=2
NodeName=node2 NodeAddr={second} CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def on_first_node(tmp_path_factory):
    """What to put before a command to run it there."""
    folder = tmp_path_factory.mktemp("slurm")
    with Hosts(2) as hosts, Processes() as daemons:
        first, second = hosts.addresses
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, first=first, second=second)
        )
        # As on Debian, a node's own name leads to loopback.
        (folder / "hosts1").write_text(f"127.0.0.1 localhost\n127.0.1.1 node1\n{second} node2\n")
        (folder / "hosts2").write_text(f"127.0.0.1 localhost\n{first} node1\n127.0.1.1 node2\n")
        # No plugin here uses cgroups. Naming a version keeps slurmd from looking for them.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)

        def on(node):
            enter = (
                f'hostname node{node} && mount --bind {folder}/hosts{node} /etc/hosts && exec "$@"'
            )
            command = ["unshare", "--uts", "--mount", "sh", "-c", enter, "sh"]
            return [*hosts.on(node - 1), *command, "env", f"SLURM_CONF={folder}/slurm.conf"]

        def start(name, *command):
            log = daemons.enter_context((folder / f"{name}.out").open("w"))
            daemons.start(*command, stdout=log, stderr=subprocess.STDOUT)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ["key", "pid", "seed"]]
        start(
            "munge", "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files
        )
        wait_for((folder / "munge.socket").exists)
        start("controller", *on(1), "slurmctld", "-D")
        for node in [1, 2]:
            start(f"node{node}", *on(node), "slurmd", "-D")
        wait_for(lambda: run(*on(1), "sinfo", "-ho", "%D %T").stdout.split() == ["2", "idle"], 60)
        yield on(1)


def test_srun_across_nodes(on_first_node, tmp_path, job):
    env = {**os.environ, "RUMOR_TOKEN": "a token for tests"}
    srun = [*on_first_node, "srun", "--nodes=2", "--ntasks=4"]
    run(*srun, sys.executable, SCRIPT, tmp_path, env=env)
    assert_gossiped(tmp_path, 4)
    run(*srun, "rumord", "--out", tmp_path, job, env=env)
    assert len(json.loads((tmp_path / "summary.json").read_text())["peers"]) == 4


def test_srun_on_one_node_needs_no_token(on_first_node, tmp_path):
    run(*on_first_node, "srun", "--nodelist=node2", "--ntasks=2", sys.executable, SCRIPT, tmp_path)
    assert_gossiped(tmp_path, 2)


def test_a_bare_batch_script_runs_alone(on_first_node, tmp_path):
    command = f"{sys.executable} {SCRIPT} {tmp_path}"
    run(*on_first_node, "sbatch", "--wait", "--ntasks=4", "--wrap", command, cwd=tmp_path)
    assert_gossiped(tmp_path, 1)
