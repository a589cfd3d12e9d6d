"""Trains the demo job on 8 peers in several settings, and prints a Markdown table."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = [
    ("ring", []),
    ("torus", []),
    ("random", []),
    ("ring", ["codec=fp32"]),
    ("ring", ["codec=minmax4"]),
    ("ring", ["interval=8"]),
    ("ring", ["overlap=false"]),
]
SEEDS = [0, 1, 2]


def train(graph: str, options: list[str], seed: int) -> tuple[float, float]:
    """Returns the accuracy, and the most bytes a parameter, neighbour and step of any peer."""
    with tempfile.TemporaryDirectory() as out:
        command = ["rumor", "launch", "-n", "8", "--graph", graph, "--out", out]
        for assignment in [f"seed={seed}", *(f"gossip.{option}" for option in options)]:
            command += ["--set", assignment]
        subprocess.run(
            [*command, "examples/fashion-mnist.yaml"], check=True, stdout=subprocess.DEVNULL
        )
        summary = json.loads((Path(out) / "summary.json").read_text())
    cost = max(peer["bytes_sent"] / peer["steps"] / peer["degree"] for peer in summary["peers"])
    return summary["test_accuracy"], cost / summary["parameters"]


def main() -> None:
    print("| Graph | Options | Accuracy, seeds 0, 1, 2 (%) | Bytes |\n|---|---|---|---|")
    for graph, options in SETTINGS:
        runs = [train(graph, options, seed) for seed in SEEDS]
        accuracies = ", ".join(f"{accuracy:.2f}" for accuracy, _ in runs)
        cost = max(cost for _, cost in runs)
        print(f"| {graph} | {' '.join(options) or 'defaults'} | {accuracies} | {cost:.3f} |")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
