import json
import os
import signal
import stat
import sys

import pytest

from harness import (
    ROOT,
    children_of,
    events_of,
    is_alive,
    is_training,
    launch,
    peer_pid,
    refusal,
    run,
    run_in_terminal,
    wait_for,
    wait_for_members,
)


@pytest.mark.parametrize("graph", ["ring", "torus", "random"])
def test_the_demo_job_reaches_87_percent_on_a_byte_a_parameter(tmp_path, graph):
    summary = launch("examples/fashion-mnist.yaml", tmp_path, "--graph", graph, peers=8)
    assert summary["test_accuracy"] >= 87.0
    assert summary["parameters"] == 203_530
    assert [peer["steps"] for peer in summary["peers"]] == [700] * 8
    for peer in summary["peers"]:
        assert 1 < peer["bytes_sent"] / (203_530 * peer["degree"] * 700) <= 1.03


@pytest.mark.parametrize("peers", [1, 3])
def test_a_seed_gives_the_same_model_every_time(tmp_path, job, peers):
    models = []
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        launch(job, tmp_path / name, peers=peers, seed=seed)
        models.append((tmp_path / name / "model.safetensors").read_bytes())
    assert models[0] == models[1] != models[2]


def test_a_launch_does_not_wait_for_a_frozen_peer_once_the_others_have_finished(
    tmp_path, job, processes
):
    settings = ["--set", "steps=3000", "--set", "gossip.failure_timeout=2"]
    launcher = processes.start("rumor", "launch", "-n", 3, "--out", tmp_path, *settings, job)
    wait_for(lambda: is_training(tmp_path, "peer1"))
    os.kill(peer_pid(launcher, "peer1"), signal.SIGSTOP)
    shown, errors = launcher.communicate(timeout=120)
    assert launcher.returncode == 0
    assert 'peer "peer1" is frozen or hung' in errors
    assert "Lost peers     peer1" in shown


def test_a_terminal_gets_a_live_table_and_a_summary(tmp_path, job, processes):
    command = ["rumor", "launch", "-n", 2, "--out", tmp_path / "out", job]
    screen = run_in_terminal(processes, "stdout", *command, env={"TERM": "xterm"})
    for text in ["\x1b[3A", "peer1  [####################] 30/30", "Test accuracy", "Saving"]:
        assert text in screen


def test_a_command_gets_its_name_token_and_share_of_cores(tmp_path):
    script = 'echo "$RUMOR_PEER $OMP_NUM_THREADS $RUMOR_TOKEN $1"'
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = ["sh", "-c", script, "sh", "--out $HOME"]
    result = run("rumor", "launch", "-n", 2, "--out", tmp_path, "--", *command, env=variables)
    token = (tmp_path / "token").read_text().strip()
    share = max(1, len(os.sched_getaffinity(0)) // 2)
    lines = sorted(result.stdout.splitlines())
    assert lines == [f"peer{rank} {share} {token} --out $HOME" for rank in range(2)]
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600


def test_a_command_gets_its_local_rank_and_log_folder_but_nothing_that_starts_ddp(tmp_path):
    script = 'echo "$LOCAL_RANK $LOCAL_WORLD_SIZE $RUMOR_LOG_DIR ${RANK-none} ${WORLD_SIZE-none}"'
    result = run("rumor", "launch", "-n", 2, "--out", tmp_path, "--", "sh", "-c", script)
    lines = sorted(result.stdout.splitlines())
    assert lines == [f"{rank} 2 {tmp_path} none none" for rank in range(2)]


def test_ctrl_c_stops_a_job_within_two_seconds(tmp_path, job, processes):
    out = tmp_path / "out"
    launcher = processes.start("rumor", "launch", "-n", 4, "--out", out, "--set", "epochs=1e6", job)
    wait_for(lambda: is_training(out, "peer3"))
    peers = children_of(launcher.pid)
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait(2) == 130
    assert len(peers) == 4
    assert not any(map(is_alive, peers))


def test_ctrl_c_ends_stubborn_peers_and_what_they_started(tmp_path, processes):
    script = "trap '' INT TERM; sleep 600 & echo $$ $!; wait"
    launcher = processes.start(
        "rumor", "launch", "-n", 2, "--out", tmp_path, "--", "sh", "-c", script
    )
    pids = (launcher.stdout.readline() + launcher.stdout.readline()).split()
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait(2) == 130
    wait_for(lambda: not any(map(is_alive, pids)), 5)


def test_peers_do_not_outlive_a_killed_launcher(tmp_path, processes):
    launcher = processes.start("rumor", "launch", "-n", 3, "--out", tmp_path, "--", "sleep", 600)
    wait_for(lambda: len(children_of(launcher.pid)) == 3)
    peers = children_of(launcher.pid)
    launcher.kill()
    wait_for(lambda: not any(map(is_alive, peers)), 5)


def test_a_failed_command_ends_the_others_and_gives_its_status(tmp_path):
    script = "import os, time; os.environ['RUMOR_PEER'] == 'peer1' and exit(7); time.sleep(600)"
    command = ["rumor", "launch", "-n", 3, "--out", tmp_path, "--", sys.executable, "-c", script]
    result = run(*command, ok=False, timeout=60)
    assert result.returncode == 7
    assert result.stderr == 'rumor: error: peer "peer1" exited with status 7.\n'


def test_the_others_go_on_without_a_killed_peer(tmp_path, job, processes):
    out = tmp_path / "out"
    command = ["rumor", "launch", "-n", 3, "--out", out, "--set", "steps=1500", job]
    launcher = processes.start(*command)
    wait_for(lambda: is_training(out, "peer1"))
    os.kill(peer_pid(launcher, "peer1"), signal.SIGKILL)
    shown, errors = launcher.communicate(timeout=120)
    assert launcher.returncode == 0
    assert 'peer "peer1" died of signal 9 (Killed), and the others go on' in errors
    assert "Lost peers     peer1" in shown


def test_restart_brings_a_killed_peer_back(tmp_path, job, processes):
    out = tmp_path / "out"
    flags = ["--restart", "--fresh", "--out", out, "--set", "epochs=1e6"]
    launcher = processes.start("rumor", "launch", "-n", 3, *flags, job)
    wait_for(lambda: list(out.glob("checkpoints/peer0-*.ckpt")))
    os.kill(peer_pid(launcher, "peer0"), signal.SIGKILL)
    wait_for(lambda: len(events_of(out, "peer0", "start")) == 2)
    wait_for_members(out, ["peer0", "peer1", "peer2"], 3)
    run("rumor", "stop", out)
    shown, errors = launcher.communicate(timeout=60)
    assert (launcher.returncode, "Stopped at step" in shown) == (0, True)
    assert "took the optimizer's state from the checkpoint" in errors


def test_restart_gives_up_on_a_peer_that_keeps_failing(tmp_path):
    script = """import rumor, time
peer = rumor.Peer([])
if peer.rank == 1:
    time.sleep(0.5)
    raise SystemExit(peer.__exit__(None, OSError(), None) or 7)
absent_since = time.monotonic()
while time.monotonic() < absent_since + 8:
    peer.step(), time.sleep(0.01)
    if len(peer.members) == 2:
        absent_since = time.monotonic()
"""
    command = ["-n", 2, "--restart", "--out", tmp_path, "--", sys.executable, "-c", script]
    result = run("rumor", "launch", *command, ok=False)
    assert (result.returncode, result.stderr.count("starts again")) == (7, 5)


@pytest.mark.parametrize("flags", [[], ["--restart"]])
def test_a_failure_after_the_end_is_reported_and_cuts_no_other_short(tmp_path, flags):
    script = """import rumor, time
with rumor.Peer([]) as peer:
    time.sleep(1), peer.average()
time.sleep(5) if peer.rank == 1 else exit(7)
print("saved")
"""
    command = ["-n", 2, *flags, "--out", tmp_path, "--", sys.executable, "-c", script]
    result = run("rumor", "launch", *command, ok=False)
    assert (result.returncode, result.stdout) == (7, "saved\n")


def test_a_mistake_in_the_job_is_reported_once(tmp_path, job):
    job.write_text(job.read_text() + "gossip: {codek: fp32}\n")
    message = refusal("rumor", "launch", "-n", 4, "--out", tmp_path / "out", job)
    assert message.endswith('job.yaml:6: unknown key "codek" in gossip. Did you mean "codec"?')


def test_a_port_in_use_is_reported_once(tmp_path, job, processes):
    taken = processes.port()
    taken.listen()
    port = taken.getsockname()[1]
    topology = tmp_path / "t.yaml"
    other = processes.port().getsockname()[1]
    topology.write_text(
        f"peers: [{{name: a, address: 127.0.0.1:{other}}}, {{name: b, address: 127.0.0.1:{port}}}]"
    )
    message = refusal("rumor", "launch", "--topology", topology, "--out", tmp_path / "out", job)
    assert f"port {port} is already in use" in message


def test_a_clusters_topology_runs_locally(tmp_path, job):
    summary = launch(job, tmp_path / "out", "--topology", "examples/cluster.yaml", peers=4)
    assert [peer["name"] for peer in summary["peers"]] == ["a", "b", "c", "d"]


@pytest.mark.parametrize("name", ["topology.yaml", "token"])
def test_a_users_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "would overwrite" in refusal("rumor", "launch", "-n", 1, "--out", tmp_path, "--", "true")
    assert (tmp_path / name).read_text() == "mine"


def test_two_launches_cannot_share_a_folder(tmp_path, processes):
    command = ["rumor", "launch", "-n", 1, "--out", tmp_path, "--", "sleep", 600]
    first = processes.start(*command)
    wait_for(lambda: children_of(first.pid))
    assert "another launch is running" in refusal(*command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-n", 2], "either a job file"),
        (["--", "true"], "number of peers"),
        (["-n", 2, "nothing.yaml"], "no job file"),
        (["-n", 2, "python", "train.py"], "put -- before it"),
        (["-n", 2, "--", "no-such-program"], 'cannot run "no-such-program"'),
        (["-n", 2, "--", __file__], "For a script, name its interpreter"),
        (["-n", 2, "--graph", "rng", "--", "true"], 'Did you mean "ring"?'),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, cause):
    assert cause in refusal("rumor", "launch", *arguments, cwd=tmp_path)


def test_topology_prints_a_graph():
    torus = json.loads(run("rumor", "topology", "--graph", "torus", "-n", 16, "--json").stdout)
    assert (len(torus["peers"]), len(torus["edges"])) == (16, 32)
    assert torus["spectral_gap"] == pytest.approx(0.4)
    assert "a (node1:7400): d b" in run("rumor", "topology", ROOT / "examples/cluster.yaml").stdout


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("  - {name: a, address: n:9}", ':4: duplicate name "a"'),
        ("graph: {edges: []}", ":4: the graph is disconnected"),
        ("grahp: ring", ':4: unknown key "grahp"'),
    ],
)
def test_topology_names_a_mistake_and_its_line(tmp_path, tail, cause):
    path = tmp_path / "t.yaml"
    path.write_text("peers:\n  - {name: a, address: n:1}\n  - {name: b, address: n:2}\n" + tail)
    assert f"{path}{cause}" in refusal("rumor", "topology", path)
