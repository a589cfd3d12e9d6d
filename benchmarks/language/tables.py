"""Prints the held-out loss of simulated peers, by method. Each table takes 5 to 60 minutes."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from race_report import table

from language.gpt import Recipe
from language.results import Result, measure_once, show_losses
from language.simulate import Run, train

SEEDS = [0, 1, 2]
RATES = [0.25, 0.35, 0.5, 0.7, 1.0]
MOMENTA = [0.5, 0.7, 0.8, 0.85, 0.9, 0.93]
RAMP_STEPS = 720
LARGE = Recipe(width=128, layers=5, lr=4e-3)


def pairwise(peers: int = 8, **options: object) -> Run:
    graph = "hypercube" if peers > 8 else "ring"
    usual = {"algorithm": "pairwise", "codec": "minmax4", "interval": 16, "graph": graph}
    return Run("rumor", usual | options, peers)


def diloco(peers: int = 8, rate: float = 0.7, momentum: float = 0.85) -> Run:
    """It syncs as often as a quarter of a bit per parameter and step allows."""
    every = round(32 * (1 - 1 / peers))
    return Run("diloco", {"every": every, "rate": rate, "momentum": momentum}, peers)


def with_options(run: Run, **options: object) -> Run:
    return replace(run, options=run.options | options)


class Tables:
    def __init__(self, pool: ProcessPoolExecutor, folder: Path) -> None:
        self.pool = pool
        self.train = functools.partial(measure_once, folder, train)

    def measure(self, runs: list[Run]) -> list[Result]:
        return list(self.pool.map(self.train, runs))

    def compare(self, title: str, runs: dict[str, Run], seeds: list[int] = SEEDS) -> None:
        results = self.measure([replace(run, seed=seed) for run in runs.values() for seed in seeds])
        rows = []
        for index, name in enumerate(runs):
            own = results[index * len(seeds) : (index + 1) * len(seeds)]
            rows.append([name, f"{max(it.bits for it in own):.3f}", show_losses(own)])
        table([title, "Bits", "Loss"], rows)

    def tune(self, run: Run, first_rate: float) -> Run:
        """Walks over the grid of DiLoCo's outer rate and momentum until no neighbour is better."""

        def at(place: tuple[int, int]) -> Run:
            return with_options(run, rate=RATES[place[0]], momentum=MOMENTA[place[1]])

        losses: dict[tuple[int, int], float] = {}
        best, last = (RATES.index(first_rate), MOMENTA.index(0.85)), None
        while best != last:
            moves = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
            near = {(best[0] + i, best[1] + j) for i, j in moves} - losses.keys()
            new = [(i, j) for i, j in sorted(near) if 0 <= i < len(RATES) and 0 <= j < len(MOMENTA)]
            losses |= zip(
                new, (it.loss for it in self.measure([at(it) for it in new])), strict=True
            )
            best, last = min(losses, key=losses.__getitem__), best
        tried = [f"{RATES[i]}/{MOMENTA[j]}: {loss:.3f}" for (i, j), loss in sorted(losses.items())]
        print(f"DiLoCo on {run.peers} peers, by rate/momentum: {', '.join(tried)}\n")
        return at(best)

    def peers(self) -> None:
        for peers in [8, 3, 4, 16]:
            tuned = self.tune(diloco(peers), 0.7 if peers > 8 else 0.5)
            self.compare(f"{peers} peers", {"Rumor": pairwise(peers), "DiLoCo": tuned})

    def bits(self) -> None:
        self.compare("8 peers", {"pairwise, minmax4 at 4": pairwise(interval=4)})
        ramped = with_options(diloco(8, 0.5, 0.9), ramp=RAMP_STEPS)
        self.compare("8 peers, one seed", {"DiLoCo with Rumor's ramp": ramped}, seeds=[0])

    def short(self) -> None:
        run = replace(pairwise(), recipe=Recipe(steps=750))
        runs = {"Defaults": run, "No outer momentum": with_options(run, outer_momentum=0)}
        self.compare("750 steps", runs)

    def large(self) -> None:
        runs = {"Rumor": pairwise(), "DiLoCo": diloco()}
        large = {name: replace(run, recipe=LARGE) for name, run in runs.items()}
        self.compare("1.02 million parameters", large, seeds=[0])


def main() -> None:
    names = ["peers", "bits", "short", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="keeps the finished runs")
    parser.add_argument("--only", action="append", choices=names, help="only this; may repeat")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in arguments.only or names:
            getattr(Tables(pool, arguments.out), name)()


if __name__ == "__main__":
    main()
