"""Turns the language race's results into tables and a chart."""

import math
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from race_report import table

from language.heat import RECIPE
from language.results import Result, show_losses


def seconds_to_reach(loss: float, result: Result) -> float:
    """Interpolates between the two tests around the first one that is as low."""
    at = next((index for index, it in enumerate(result.losses) if it <= loss), None)
    if at is None:
        return math.inf
    pair = [at, max(at - 1, 0)]
    return float(np.interp(loss, np.take(result.losses, pair), np.take(result.seconds, pair)))


def print_table(results: dict[str, list[Result]]) -> None:
    """Each seed of a contender is set against the same seed of Rumor."""
    rows = []
    for name, runs in results.items():
        seconds = statistics.mean(it.seconds[-1] for it in runs)
        pairs = zip(runs, results["Rumor"], strict=False)
        ours = statistics.mean(seconds_to_reach(it.loss, rumor) for it, rumor in pairs)
        lead = f"{seconds / ours:.2f}" if math.isfinite(ours) else "never"
        bits = f"{statistics.mean(it.bits for it in runs):.2f}"
        lead = "" if name.startswith("Rumor") else lead
        rows.append([name, bits, show_losses(runs), f"{seconds:,.0f}", lead])
    table(["Method", "Bits", "Loss", "Seconds", "Rumor gets there sooner by"], rows)


def draw_chart(results: dict[str, list[Result]], chart: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, (by_time, by_bits) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for name, (first, *_) in results.items():
        width = 2.5 if name == "Rumor" else 1.2
        steps = np.linspace(0, RECIPE.steps, len(first.losses) + 1)[1:]
        by_time.plot(first.seconds, first.losses, linewidth=width, label=name)
        by_bits.plot(steps * first.bits, first.losses, linewidth=width)
    by_time.set(xlabel="Seconds", ylabel="Held-out loss (nats per byte)")
    by_bits.set(xlabel="Bits that a peer has uploaded, per parameter")
    for axes in (by_time, by_bits):
        axes.set(xscale="log", ylim=(1.65, 2.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(chart, metadata={"Date": None, "Creator": None})
    print(f"The chart is in {chart}")
