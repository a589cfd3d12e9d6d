"""Stock scripts of the three frameworks, with gradient accumulation, bf16 and peft."""

import json
import sys
from pathlib import Path

import pytest

from frameworks.scripts import FRAMEWORKS, Outcome
from harness import run


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_sample_is_seen_once_per_epoch_and_all_end_with_one_model(tmp_path, framework):
    Outcome(framework, tmp_path).assert_clean_run_of_two_epochs()
    run("rumor", "report", "--out", tmp_path / "report.html", tmp_path / "run")


def test_optimizers_and_tensors_of_other_packages(tmp_path):
    script = Path(__file__).with_name("other_packages.py")
    run("rumor", "launch", "-n", 2, "--out", tmp_path, "--", sys.executable, script, tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert [it["error"] for it in [*first.values(), *second.values()] if "error" in it] == []
    assert first == second
    assert len(first) == 4


def test_a_place_of_format_1_resumes(tmp_path):
    run(sys.executable, Path(__file__).with_name("resume_fixture.py"), tmp_path)
