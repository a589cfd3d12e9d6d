"""Runs the demo's job with other settings."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def train(settings: list[str], *, peers: int = 8, graph: str = "ring") -> dict[str, Any]:
    """Takes assignments as `--set` does, and returns the run's summary."""
    with tempfile.TemporaryDirectory() as out:
        command = ["rumor", "launch", "-n", str(peers), "--graph", graph, "--out", out]
        for assignment in settings:
            command += ["--set", assignment]
        subprocess.run(
            [*command, "examples/fashion-mnist.yaml"], check=True, stdout=subprocess.DEVNULL
        )
        summary: dict[str, Any] = json.loads((Path(out) / "summary.json").read_text())
    return summary
