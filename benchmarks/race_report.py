"""Turns the race's heats into tables and a chart."""

import math
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

SLOW = "100 Mbit/s"
GOAL = 87
Heat = dict[str, Any]


def table(head: list[str], rows: list[list[str]]) -> None:
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    print("".join(f"| {' | '.join(row)} |\n" for row in rows))


def steps_to_goal(heat: Heat) -> float:
    return float(next((step for step, accuracy in heat["curve"] if accuracy >= GOAL), math.inf))


def report(heats: list[Heat], chart: Path) -> None:
    timings = [it for it in heats if not it["curve"]]
    names = list(dict.fromkeys(it["name"] for it in timings))
    links = list(dict.fromkeys(it["link"] for it in timings))

    def median(key: str, name: str, link: str) -> float:
        own = [it[key] for it in timings if (it["name"], it["link"]) == (name, link)]
        return float(statistics.median(own or [math.nan]))

    table(
        ["ms per step", *links],
        [[name, *(f"{median('ms', name, link):.1f}" for link in links)] for name in names],
    )
    for link in links:
        for name in [it for it in names if "auto" in it or "wan" in it]:
            chosen = [it["intervals"] for it in timings if (it["name"], it["link"]) == (name, link)]
            print(f"{name}, {link}: the peers' intervals in each run were {chosen}")
    print()
    whole = {name: [it for it in heats if it["curve"] and it["name"] == name] for name in names}
    if SLOW not in links or not all(whole.values()):
        return

    rows, labels = [], []
    times = [median("ms", name, SLOW) for name in names]
    for name, ms in zip(names, times, strict=True):
        sent = median("kB", name, SLOW)
        accuracy = statistics.median(it["curve"][-1][1] for it in whole[name])
        seconds = statistics.median(map(steps_to_goal, whole[name])) * ms / 1000
        reached = f"{seconds:.0f}" if math.isfinite(seconds) else "never"
        rows.append([name, f"{sent:,.0f}", f"{8 * sent / ms:.0f}%", f"{accuracy:.2f}", reached])
        labels.append(f"{ms:.0f} ms, {accuracy:.1f}%")
    table([f"At {SLOW}", "kB per step", "Uplink busy", "Accuracy (%)", f"Seconds to {GOAL}%"], rows)

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
    colours = ["#d9622b" if name.startswith("Rumor") else "#8a94a0" for name in names]
    axes.bar_label(axes.barh(names, times, color=colours), labels, padding=4)
    axes.invert_yaxis()
    axes.set(
        xlim=(0, 1.25 * max(times)), title=f"Time per step, and final accuracy: 4 peers at {SLOW}"
    )
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xticks([])
    figure.savefig(chart, metadata={"Date": None, "Creator": None})
    print(f"The chart is in {chart}")
