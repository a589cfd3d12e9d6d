"""Follows docs/tutorials/first-run.md."""

import json
import os
import re

import pytest

from docs.tutorial import Tutorial
from harness import ROOT, events_of, run, wait_for


def accuracies_in(output):
    return {name: float(it) for name, it in re.findall(r"(peer\d): test accuracy (\S+)%", output)}


def follow_the_demo(page, clone):
    # ./dev demo works in the real checkout, so its results need an absolute path.
    page.replace("demo --out runs/demo", f"demo --out {clone}/runs/demo")
    output = page.run("./dev demo", ROOT)
    page.assert_shows("700/700", output.replace(f"{clone}/", ""))
    summary = json.loads((clone / "runs/demo/summary.json").read_text())
    shown = re.search(r"accuracy\D+([\d.]+)%", page.block("text", "700/700"))
    assert summary["test_accuracy"] == pytest.approx(float(shown[1]), abs=0.7)
    assert [it["steps"] for it in summary["peers"]] == [700] * 8
    files = re.findall(r"^\| `(\S+)` \|", page.text[: page.text.index("## 2.")], re.M)
    assert files
    assert [it for it in files if not (clone / "runs/demo" / it).exists()] == []


def follow_the_script(page, clone):
    output = page.run("python train.py 3", clone)
    page.assert_shows("is process", output)
    assert re.findall(r"epoch (\d): 4 peers", output) == ["1", "2", "3"]
    accuracies = accuracies_in(output)
    assert accuracies == {f"peer{rank}": accuracies["peer0"] for rank in range(4)}
    assert accuracies["peer0"] > 81
    assert events_of(clone / "runs/mine", "peer0")[-1]["loss"] < 0.7
    assert "warning" not in output


def follow_the_kill(page, clone, processes):
    page.replace("train.py 10", "train.py 4")
    log = clone / "killed.log"
    launcher = page.start(processes, "python train.py 4", clone, log)
    wait_for(lambda: "epoch 1:" in log.read_text() or launcher.poll() is not None)
    page.replace("5103", re.search(r"peer2 is process (\d+)", log.read_text())[1])
    page.run("kill -9", clone)
    assert launcher.wait(120) == 128 + 9
    output = log.read_text()
    page.assert_shows(": 3 peers", output)
    assert "epoch 4: 3 peers" in output
    accuracies = accuracies_in(output)
    assert accuracies == dict.fromkeys(["peer0", "peer1", "peer3"], accuracies["peer0"])
    assert accuracies["peer0"] > 81


def test_the_demo_and_the_script_train_and_three_peers_outlive_the_fourth(tmp_path, processes):
    page = Tutorial("first-run")
    (tmp_path / "data").symlink_to(ROOT / "data")
    page.write_files(tmp_path)
    follow_the_demo(page, tmp_path)
    follow_the_script(page, tmp_path)
    follow_the_kill(page, tmp_path, processes)

    page.run("rumor report", tmp_path)
    report = (tmp_path / "runs/report.html").read_text()
    for word in ("demo", "mine", "killed", "<svg", "Members"):
        assert word in report


def test_the_shell_has_the_commands_and_the_package():
    shell = Tutorial("first-run").block("sh", "./dev run").split()
    typed = "type -P rumor rumord; python -c 'import rumor; print(rumor.__file__)'"
    plain = {**os.environ, "PATH": os.defpath, "PYTHONPATH": ""}
    found = run(*shell, input=typed, cwd=ROOT, env=plain).stdout.split()
    expected = ["bin/rumor", "bin/rumord", "python/rumor/__init__.py"]
    assert found == [f"{ROOT}/build/release/{it}" for it in expected]
