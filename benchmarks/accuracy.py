"""Trains the demo job on 8 peers in several settings, and prints a Markdown table."""

import sys

from jobs import train

SETTINGS = [
    ("ring", []),
    ("torus", []),
    ("ring", ["codec=fp32"]),
    ("ring", ["codec=minmax4"]),
    ("ring", ["interval=8"]),
    ("ring", ["algorithm=pairwise"]),
    ("ring", ["algorithm=pairwise", "outer_momentum=0"]),
    ("ring", ["algorithm=pairwise", "codec=minmax4", "interval=16"]),
    ("ring", ["algorithm=pairwise", "codec=minmax4", "interval=16", "outer_momentum=0"]),
]
SEEDS = [0, 1, 2]


def measure(graph: str, options: list[str], seed: int) -> tuple[float, float]:
    """Returns the accuracy, and the most bytes per parameter, neighbour and step of any peer."""
    summary = train([f"seed={seed}", *(f"gossip.{option}" for option in options)], graph=graph)
    cost = max(peer["bytes_sent"] / peer["steps"] / peer["degree"] for peer in summary["peers"])
    return summary["test_accuracy"], cost / summary["parameters"]


def main() -> None:
    print("| Graph | Options | Accuracy, seeds 0, 1, 2 (%) | Bytes |\n|---|---|---|---|")
    for graph, options in SETTINGS:
        runs = [measure(graph, options, seed) for seed in SEEDS]
        accuracies = ", ".join(f"{accuracy:.2f}" for accuracy, _ in runs)
        cost = max(cost for _, cost in runs)
        print(f"| {graph} | {' '.join(options) or 'defaults'} | {accuracies} | {cost:.3f} |")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
