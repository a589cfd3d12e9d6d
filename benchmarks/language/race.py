"""Races Rumor against other ways to train the small GPT, on 8 hosts with slow links."""

import argparse
import functools
import sys
from dataclasses import replace
from pathlib import Path

from namespaces import Unavailable
from race_report import table

from language.heat import RECIPE, STEP_SECONDS, TEST_EVERY, Heat, run_heat
from language.report import draw_chart, print_table
from language.results import Result, measure_once
from language.simulate import train
from language.tables import diloco


def torchft(every: int, fragments: int, rate: float, momentum: float, alpha: float) -> Heat:
    """Each fragment travels while the peers train on, until the next one is due."""
    delay = every // fragments - 1
    schedule = {"every": every, "fragments": fragments, "delay": delay, "alpha": alpha}
    return Heat("torchft", {**schedule, "rate": rate, "momentum": momentum})


RUMOR = Heat("rumor", {"algorithm": "pairwise", "codec": "minmax4", "interval": 16, "staleness": 1})
# These keep up with the link, so they train on it from start to end.
ON_LINK = {
    "Rumor": RUMOR,
    "Rumor, 2 of 8 killed": replace(RUMOR, killed=(2, 5)),
    "torchft, every 224": torchft(224, 7, 1.0, 0.8, 0.25),
}
# These would take up to 16 hours there. The link does not change their loss, so they train without
# it, and that many steps on it give their pace.
OFF_LINK = {
    "torchft, every 56": (torchft(56, 7, 0.7, 0.85, 0.25), 56),
    "Local SGD, every 224": (Heat("local_sgd", {"every": 224}), 224),
    "PowerSGD, rank 4": (Heat("ddp", {"rank": 4}), 5),
    "DDP": (Heat("ddp"), 2),
}
ALSO_TRIED = [
    torchft(224, 2, 0.7, 0.7, 0.5),
    torchft(224, 7, 0.7, 0.7, 0.5),
    torchft(224, 7, 1.0, 0.5, 0.5),
    torchft(224, 7, 1.0, 0.7, 0.25),
]


def paced(result: Result, step_seconds: float) -> Result:
    steps = range(TEST_EVERY, RECIPE.steps + 1, TEST_EVERY)
    return replace(result, seconds=[step * step_seconds for step in steps])


def race(out: Path, seeds: int) -> None:
    measure = functools.partial(measure_once, out, run_heat)
    results = {
        name: [measure(replace(heat, seed=seed)) for seed in range(seeds)]
        for name, heat in ON_LINK.items()
    }
    for name, (heat, steps) in OFF_LINK.items():
        warm, timed = measure(replace(heat, steps=2 * steps, test_every=steps)).seconds
        results[name] = [paced(measure(replace(heat, on_link=False)), (timed - warm) / steps)]
    ideal = measure_once(out, train, replace(diloco(), tests=RECIPE.steps // TEST_EVERY))
    results["Ideal 4-bit DiLoCo"] = [paced(ideal, STEP_SECONDS)]
    print_table(results)
    draw_chart(results, out / "language.svg")


def search(out: Path) -> None:
    results = [measure_once(out, run_heat, replace(it, on_link=False)) for it in ALSO_TRIED]
    pairs = zip(ALSO_TRIED, results, strict=True)
    rows = [[heat.contender, str(heat.options), f"{result.loss:.3f}"] for heat, result in pairs]
    table(["Also tried", "Options", "Loss"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="keeps the finished runs")
    parser.add_argument("--seeds", type=int, default=3, help="of the runs on the link")
    parser.add_argument("--search", action="store_true", help="also run the rivals' other settings")
    arguments = parser.parse_args()
    race(arguments.out, arguments.seeds)
    if arguments.search:
        search(arguments.out)


if __name__ == "__main__":
    try:
        main()
    except Unavailable as error:
        sys.exit(f"language_race: {error}.")
