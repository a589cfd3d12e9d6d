"""pairwise, choco and allreduce in rumord."""

import os
import signal

import pytest

from harness import events_of, is_training, launch, peer_pid, run, wait_for, wait_for_members


@pytest.mark.parametrize(
    ("algorithm", "codec"),
    [
        ("pairwise", "minmax3"),
        ("choco", "powersgd:rank=2"),
        ("allreduce", "topk:ratio=0.1; fp32 for *bias"),
    ],
)
def test_a_job_learns_and_resumes_with_its_codecs_memory(job, tmp_path, algorithm, codec):
    # The codec comes first, and would not suit the default algorithm.
    options = {"gossip__codec": codec, "gossip__algorithm": algorithm, "gossip__float_steps": 2}
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    summary = launch(job, whole, steps=60, **options)
    assert summary["test_accuracy"] > 90
    assert summary["peers"][1]["bytes_sent"] < 60 * summary["parameters"]
    for steps in (30, 60):
        launch(job, halves, steps=steps, **options)
    assert (halves / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


@pytest.mark.parametrize("algorithm", ["pairwise", "allreduce"])
def test_a_job_goes_on_without_a_killed_peer_and_takes_it_back(job, tmp_path, processes, algorithm):
    out, names = tmp_path / "out", ["peer0", "peer1", "peer2"]
    settings = ["--set", "steps=100000000", "--set", f"gossip.algorithm={algorithm}"]
    launcher = processes.start(
        "rumor", "launch", "-n", 3, "--restart", "--out", out, *settings, job
    )
    wait_for(lambda: all(is_training(out, name) for name in names))
    os.kill(peer_pid(launcher, "peer0"), signal.SIGKILL)
    wait_for(lambda: any(it["members"] == 2 for it in events_of(out, "peer1")))
    wait_for_members(out, names, 3)
    run("rumor", "stop", out)
    assert launcher.wait(60) == 0
    assert len({events_of(out, name, "stop")[-1]["step"] for name in names}) == 1
