"""Trains a job with rumord on a device, and resumes it from the device to the CPU and back."""

import argparse
import json
import os
import subprocess
from pathlib import Path

import numpy as np

JOB = """
model: lenet
data: {path: .}
optimizer: {kind: adamw, lr: 0.003}
batch_size: 32
steps: 1
test_every: 20
"""


def write_job() -> None:
    """The images are noise, and brighter for one of the two classes."""
    random = np.random.default_rng(0)
    for part in ("train", "test"):
        labels = random.integers(0, 2, 512)
        np.save(f"{part}_x.npy", random.normal(size=(512, 12, 12)) + labels[:, None, None])
        np.save(f"{part}_y.npy", labels)
    Path("job.yaml").write_text(JOB)


def train(rumord: Path, device: str, steps: int) -> str:
    """Returns what rumord has logged."""
    settings = ["--set", f"device={device}", "--set", f"steps={steps}"]
    result = subprocess.run(
        [rumord, "--out", "out", *settings, "job.yaml"],
        capture_output=True,
        text=True,
        env=os.environ | {"RUMOR_LOG": "info"},
    )
    assert result.returncode == 0, result.stderr
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["kernel"].startswith("cuda") == (device == "cuda"), summary["kernel"]
    assert summary["test_accuracy"] > 95, summary["test_accuracy"]
    print(f"ok      {steps} steps, the last on {summary['kernel']}")
    return result.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rumord", type=Path)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    write_job()
    steps = 60
    train(arguments.rumord, arguments.device, steps)
    for device in (arguments.device, "cpu", arguments.device):
        log = train(arguments.rumord, device, steps + 10)
        assert f"resumed from the checkpoint of step {steps}" in log, log
        steps += 10


if __name__ == "__main__":
    main()
