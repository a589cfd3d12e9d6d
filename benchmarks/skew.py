"""Accuracy and bytes on skewed data: the demo's job on 16 peers, split by Dirichlet 0.1."""

import statistics
import sys

from jobs import train

CORRECTED = "gossip.skew_correction=true"
SETTINGS = {
    "allreduce": ("ring", ["gossip.algorithm=allreduce", "gossip.codec=fp32"]),
    "default": ("ring", []),
    "corrected": ("ring", [CORRECTED]),
    "one_peer": ("one_peer_exponential", ["gossip.overlap=false"]),
    "recipe": ("one_peer_exponential", [CORRECTED]),
}


def main() -> None:
    print(
        "| Graph | Options | Accuracy, seeds 0, 1, 2 (%) | Mean | MB per peer |\n"
        + "|---" * 5
        + "|"
    )
    for graph, settings in map(SETTINGS.__getitem__, sys.argv[1:] or SETTINGS):
        skewed = [*settings, "data.split={dirichlet: 0.1}", "checkpoint_every=0"]
        runs = [train([*skewed, f"seed={seed}"], peers=16, graph=graph) for seed in range(3)]
        accuracies = [run["test_accuracy"] for run in runs]
        sent = statistics.mean(peer["bytes_sent"] for run in runs for peer in run["peers"])
        options = ", ".join(it.removeprefix("gossip.") for it in settings) or "defaults"
        each = ", ".join(f"{it:.2f}" for it in accuracies)
        mean = statistics.mean(accuracies)
        print(f"| {graph} | {options} | {each} | {mean:.2f} | {sent / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
