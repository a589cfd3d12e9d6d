"""Stock scripts of the Trainer, Accelerate and Lightning, with gradient accumulation, bf16 and peft."""

import pytest

from frameworks.scripts import FRAMEWORKS, Outcome
from harness import run


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_sample_is_seen_once_per_epoch_and_all_end_with_one_model(tmp_path, framework):
    Outcome(framework, tmp_path).assert_clean_run_of_two_epochs()
    run("rumor", "report", "--out", tmp_path / "report.html", tmp_path / "run")
