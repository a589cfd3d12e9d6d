"""Tests the GPU check's own code, with the CPU in place of the GPU."""

import os
import re
import sys
import time
from pathlib import Path

import pytest

import rumor
import torch
from gpu_check import cases, check
from harness import is_alive, run, wait_for

BINARIES = Path(os.environ["RUMOR_BUILD"]) / "bin"


def outcomes(output):
    return dict(re.findall(r"^(\S+) +(\w+)", output.partition("== Summary\n")[2], re.M))


def python_step(name, code, seconds=20, **more):
    return check.Step(name, seconds, [sys.executable, "-c", code], **more)


def test_every_python_step_passes_on_the_cpu():
    steps = ["pytorch-time", "simulation", "processes", "step-time", "step-time-wan", "rumord"]
    flags = ["--device", "cpu", "--rumord", BINARIES / "rumord"]
    output = run(sys.executable, check.__file__, *flags, *steps, timeout=600).stdout
    assert outcomes(output) == dict.fromkeys(steps, "passed")
    assert len(re.findall(r"^added +-?\d+\.\d ms$", output, re.M)) == 2


def test_with_no_gpu_the_check_is_incomplete_and_says_why():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = run(sys.executable, check.__file__, "simulation", env=hidden, ok=False)
    assert result.returncode == 77
    assert re.search(r"simulation +skipped .* PyTorch finds no GPU", result.stdout)


def test_it_goes_on_after_a_failure_and_kills_a_step_that_hangs(tmp_path, capsys):
    pid_file = tmp_path / "pid"
    steps = [
        python_step("fails", "exit(5)"),
        check.Step("hangs", 2, ["sh", "-c", f"sleep 100 & echo $! >{pid_file}; wait"]),
        check.Step("absent", 2, [tmp_path / "absent"]),
        python_step("passes", ""),
    ]
    assert check.run_steps(steps, time.monotonic() + 60) == 1
    output = capsys.readouterr().out
    assert list(outcomes(output).values()) == ["FAILED", "FAILED", "FAILED", "passed"]
    assert "exit status 5" in output
    assert "it ran past 2 s" in output
    wait_for(lambda: not is_alive(int(pid_file.read_text())), seconds=10)


def test_no_step_runs_past_the_deadline(capsys):
    steps = [python_step("slow", "import time; time.sleep(15)"), python_step("late", "")]
    check.run_steps(steps, time.monotonic() + 2)
    assert outcomes(capsys.readouterr().out) == {"slow": "FAILED", "late": "skipped"}


@pytest.mark.parametrize(("optional", "status"), [(True, 0), (False, 77)])
def test_only_an_optional_step_may_be_skipped(optional, status):
    step = python_step("skips", "exit(77)", optional=optional)
    assert check.run_steps([step], time.monotonic() + 60) == status


def test_one_wrong_bit_fails_its_case_and_the_next_case_runs(monkeypatch, capsys):
    average = rumor.Simulation.average
    start = rumor.Simulation.__init__
    weights = []

    def note_weights(self, peers, **options):
        weights.append(peers[-1][-1])
        start(self, peers, **options)

    def damage_the_first_run(self):
        average(self)
        if len(weights) == 1:
            weights[0].view(torch.int32)[-1] ^= 1

    monkeypatch.setattr(rumor.Simulation, "__init__", note_weights)
    monkeypatch.setattr(rumor.Simulation, "average", damage_the_first_run)
    assert cases.run_cases(list(cases.simulation_cases(cases.CPU))[:2]) == 1
    output = capsys.readouterr().out
    assert "1 bytes of tensor 5 differ" in output
    assert "1 passed, 1 failed" in output
