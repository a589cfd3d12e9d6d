import contextlib
import re
import resource
import shutil
import signal
import subprocess
import warnings

import numpy as np
import pytest

import rumor
import torch
from harness import ROOT, events_of, is_training, launch, refusal, run, wait_for

FIXTURE = ROOT / "tests/fixtures/checkpoint-v1"


def model_in(folder):
    return (folder / "model.safetensors").read_bytes()


def saved_steps(out):
    return sorted(int(path.stem.split("-")[1]) for path in out.glob("checkpoints/peer0-*.ckpt"))


def alone(job, out, *settings):
    return ["rumord", "--out", out, *(word for it in settings for word in ["--set", it]), job]


def test_forty_steps_equal_twenty_and_twenty(tmp_path, job):
    layers = [torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(196, 8)]
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 3))
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(model), tmp_path / "model.pt")
    settings = {"model": "{kind: torchscript, file: model.pt}", "optimizer": "adam"}
    launch(job, tmp_path / "whole", peers=3, steps=40, **settings)
    launch(job, tmp_path / "halves", peers=3, steps=20, **settings)
    summary = launch(job, tmp_path / "halves", peers=3, steps=40, **settings)
    assert [peer["steps"] for peer in summary["peers"]] == [20] * 3
    assert model_in(tmp_path / "halves") == model_in(tmp_path / "whole")


def test_a_launch_that_is_stopped_twice_goes_on_bit_for_bit(tmp_path, job, processes):
    out = tmp_path / "stopped"
    for launches, status in [(1, 0), (2, 128 + signal.SIGTERM)]:
        command = ["rumor", "launch", "-n", 3, "--out", out, "--set", "steps=1000000", job]
        launcher = processes.start(*command)
        wait_for(lambda n=launches: len(events_of(out, "peer2", "start")) == n)
        run("rumor", "stop", out) if status == 0 else launcher.terminate()
        assert launcher.wait(60) == status
    steps = events_of(out, "peer0", "stop")[1]["step"] + 20
    launch(job, out, peers=3, steps=steps)
    launch(job, tmp_path / "whole", peers=3, steps=steps)
    assert model_in(out) == model_in(tmp_path / "whole")


@pytest.mark.parametrize(("peers", "first_step", "steps"), [(2, 45, 75), (5, 18, 30)])
def test_a_job_resumes_on_another_number_of_peers(tmp_path, job, peers, first_step, steps):
    """On 3 peers the job has 50 steps, and it resumes after 30 of them."""
    settings = {"epochs": 8, "optimizer__schedule": "cosine", "checkpoint_every": 30}
    launch(job, tmp_path / "out", peers=3, **settings)
    for path in tmp_path.glob("out/checkpoints/*-50.ckpt"):
        path.unlink()
    summary = launch(job, tmp_path / "out", peers=peers, **settings)
    start = events_of(tmp_path / "out", "peer0", "start")[-1]
    assert (start["first_step"], start["steps"]) == (first_step, steps)
    assert all(abs(peer["steps"] - (steps - first_step)) <= 3 for peer in summary["peers"])
    assert summary["test_accuracy"] == 100


def test_sigterm_leaves_a_checkpoint(tmp_path, job, processes):
    daemon = processes.start(*alone(job, tmp_path, "epochs=1e6", "checkpoint_every=0"))
    wait_for(lambda: is_training(tmp_path, "peer0"))
    daemon.terminate()
    assert daemon.wait(60) == 128 + signal.SIGTERM
    assert saved_steps(tmp_path)[0] >= events_of(tmp_path, "peer0")[-1]["step"]


def test_sigkill_during_a_write_leaves_a_loadable_checkpoint(tmp_path, job, processes):
    settings = ["model.hidden=[8000]", "checkpoint_every=1"]
    daemon = processes.start(*alone(job, tmp_path, "epochs=1e6", *settings))
    wait_for(lambda: saved_steps(tmp_path))

    def is_caught_writing():
        daemon.send_signal(signal.SIGSTOP)
        wait_for(lambda: " T " in open(f"/proc/{daemon.pid}/stat").read())  # noqa: SIM115
        caught = any(tmp_path.glob("checkpoints/*.tmp"))
        daemon.send_signal(signal.SIGKILL if caught else signal.SIGCONT)
        return caught

    wait_for(is_caught_writing)
    daemon.wait()
    step = saved_steps(tmp_path)[-1]
    errors = run(*alone(job, tmp_path, f"steps={step + 1}", *settings)).stderr
    assert f"resumed from the checkpoint of step {step}" in errors
    assert "warning" not in errors
    assert not any(tmp_path.glob("checkpoints/*.tmp"))


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, job):
    command = alone(job, tmp_path, "checkpoint_every=10")
    run(*command)
    whole = model_in(tmp_path)
    assert saved_steps(tmp_path) == [20, 30]
    last = tmp_path / "checkpoints/peer0-30.ckpt"
    last.write_bytes(last.read_bytes()[:-1])
    assert re.search(
        r"peer0-30.ckpt: .* damaged.*Falling back to peer0-20.ckpt", run(*command).stderr
    )
    assert model_in(tmp_path) == whole

    for path in tmp_path.glob("checkpoints/*"):
        path.write_bytes(b"")
    assert "There is no earlier one. To start anew, add --fresh." in refusal(*command)
    assert saved_steps(tmp_path) == [20, 30]


@contextlib.contextmanager
def full_disk(folder):
    """Gives the options that let a process write no checkpoint there."""
    saved = shutil.copytree(folder, folder.with_name("copy"))
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        yield {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))}
        return
    try:
        shutil.copytree(saved, folder, dirs_exist_ok=True)
        with contextlib.suppress(OSError):
            (folder / "filler").write_bytes(bytes(2 << 20))
        yield {}
    finally:
        run("umount", folder)


def test_a_full_disk_loses_nothing_that_was_saved(tmp_path, job):
    out = tmp_path / "out"
    run(*alone(job, out, "checkpoint_every=10"))

    def saved():
        paths = [*out.glob("checkpoints/*"), out / "model.safetensors", out / "summary.json"]
        return {path.name: path.read_bytes() for path in paths}

    before = saved()
    with full_disk(out) as options:
        result = run(*alone(job, out, "checkpoint_every=10", "steps=600"), ok=False, **options)
        assert result.stderr.count("The earlier checkpoints stay") == 1
        assert "error: cannot write" in result.stderr
        assert saved() == before
        assert events_of(out, "peer0")[-1]["step"] < 600


def test_another_job_replaces_only_a_finished_one(tmp_path, job):
    run(*alone(job, tmp_path, "checkpoint_every=10"))
    for _ in range(2):
        errors = run(*alone(job, tmp_path, "checkpoint_every=10", "seed=1")).stderr
        assert "resumed" not in errors
        assert "has finished, so this one starts from step 0" in errors
    (tmp_path / "checkpoints/peer0-30.ckpt").unlink()
    assert "not finished: its seed is 1, and this one's is 0" in refusal(*alone(job, tmp_path))
    assert "resumed" not in run(*alone(job, tmp_path), "--fresh").stderr


def test_stopping_a_second_job_keeps_the_first_ones_model_and_summary(tmp_path, job, processes):
    def results():
        return model_in(tmp_path), (tmp_path / "summary.json").read_bytes()

    run(*alone(job, tmp_path, "checkpoint_every=10"))
    before = results()
    daemon = processes.start(*alone(job, tmp_path, "epochs=1e6", "seed=1", "checkpoint_every=0"))
    wait_for(lambda: len(events_of(tmp_path, "peer0", "start")) == 2)
    assert saved_steps(tmp_path) == []
    daemon.terminate()
    assert "removes that job's checkpoints" in daemon.communicate(timeout=60)[1]
    assert results() == before


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    assert "resumed from the checkpoint of step 5" in run(*alone(out / "job.yaml", out)).stderr
    run(*alone(out / "job.yaml", tmp_path / "whole"))
    [resumed], [whole] = (events_of(it, "peer0", "end") for it in [out, tmp_path / "whole"])
    assert resumed["test_loss"] == pytest.approx(whole["test_loss"], rel=1e-4)


def test_a_codecs_memory_of_version_1_goes_on():
    """The fixture is from after the gradient [4, 2], of which dgc has sent the 4."""
    gradient = np.zeros(2, np.float32)
    with rumor.Peer([np.zeros(2, np.float32)], algorithm="allreduce", codec="dgc") as peer:
        peer.load_state_dict({"peer": (FIXTURE / "dgc.state").read_bytes()})
        peer.reduce_gradients([gradient])
    assert gradient.tolist() == pytest.approx([0, 2 + 0.9 * 2])
