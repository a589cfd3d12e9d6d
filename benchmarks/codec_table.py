"""Prints every codec's bits, speed and accuracy, as the table of docs/reference/codecs.md."""

import json
import subprocess

import numpy as np
from codec_speed import keep_freed_memory, medians
from jobs import train

import rumor

MATRIX = 0.005 * np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
VOTE = ["optimizer.lr=0.001", "optimizer.momentum=0"]
# These bring their own step size or momentum.
OPTIMIZERS = {"signsgd": VOTE, "signum": VOTE, "dgc": ["optimizer.momentum=0"]}


def size_and_speed(spec: str) -> list[str]:
    codec = rumor.Codec(spec)
    payload = codec.encode(MATRIX)
    times = medians([lambda: codec.encode(MATRIX), lambda: codec.decode(payload, MATRIX.shape)], 21)
    cells = [f"`{spec}`", f"{8 * len(payload) / MATRIX.size:.2f}"]
    return cells + [f"{time:.1f}" for time in times]


def accuracies(spec: str, algorithms: list[str]) -> list[str]:
    cells = []
    for algorithm in ("low_precision", "choco", "allreduce"):
        if algorithm not in algorithms:
            cells.append("")
            continue
        settings = [f"gossip.algorithm={algorithm}", f"gossip.codec={spec}"]
        settings += [] if algorithm == "choco" else ["gossip.remainder=drop"]
        cells.append(f"{train(settings + OPTIMIZERS.get(spec, []))['test_accuracy']:.1f}")
    return cells


def main() -> None:
    keep_freed_memory()
    listing = subprocess.run(["rumor", "codecs", "--json"], check=True, capture_output=True).stdout
    print("| Codec | Bits | Encode | Decode | `low_precision` | `choco` | `allreduce` |")
    print("|---" * 7 + "|")
    rows = [(entry["name"], entry["algorithms"]) for entry in json.loads(listing)]
    rows.append(("sketch:estimator=fgc", ["allreduce"]))
    measured = {spec: size_and_speed(spec) for spec, _ in rows}
    for spec, algorithms in rows:
        print("|", " | ".join(measured[spec] + accuracies(spec, algorithms)), "|", flush=True)


if __name__ == "__main__":
    main()
