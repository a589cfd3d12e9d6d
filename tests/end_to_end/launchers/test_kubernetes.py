"""The container's command in examples/kubernetes.yaml, on a real shell."""

import contextlib
import re
import signal
import textwrap
from pathlib import Path

import pytest

from harness import ROOT, children_of, is_alive, wait_for

SAVES_ON_SIGTERM = """
import pathlib, signal, sys, time

def save(*_):
    time.sleep(0.5)
    pathlib.Path("saved").touch()
    sys.exit(7)

signal.signal(signal.SIGTERM, save)
pathlib.Path("training").touch()
time.sleep(60)
"""


@pytest.fixture
def container(tmp_path, processes):
    manifest = (ROOT / "examples/kubernetes.yaml").read_text()
    block = re.search(r"( +)- sh\n\1- -c\n\1- \|\n((?:\1 .*\n)+)", manifest)[2]
    # Kubernetes would rewrite these before the shell sees them.
    assert not re.search(r"\$[$(]", block)

    def start(script):
        (tmp_path / "train.py").write_text(script)
        return processes.start("sh", "-c", textwrap.dedent(block), cwd=tmp_path)

    return start


def test_sigterm_reaches_the_script_and_the_container_waits_for_its_checkpoint(container, tmp_path):
    shell = container(SAVES_ON_SIGTERM)
    wait_for((tmp_path / "training").exists)
    shell.send_signal(signal.SIGTERM)
    assert shell.wait(timeout=20) == 7
    assert (tmp_path / "saved").exists()


def test_a_script_that_fails_ends_the_container(container):
    assert container("raise SystemExit(3)").wait(timeout=20) == 3


def test_a_script_that_finishes_leaves_the_container_idle_until_sigterm(container):
    shell = container("")

    def sleeper():
        for pid in children_of(shell.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "sleep\n":
                    return pid
        return None

    wait_for(sleeper, seconds=20)
    pid = sleeper()
    shell.send_signal(signal.SIGTERM)
    shell.wait(timeout=20)
    assert not is_alive(pid)
