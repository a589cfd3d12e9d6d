"""Whether a slow peer is worth having: the small GPT under `preset="wan"`, on real processes.

Each step is padded to a fixed time, so that the cores are not what sets the peers' speeds.
"""

import argparse
import multiprocessing
import os
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from namespaces import shaped_hosts

import rumor.torch
import torch
from language.gpt import Gpt, Recipe, corpus, held_out_loss
from language.results import Result, measure_once, show_losses

RECIPE = Recipe()
STEP_SECONDS = 0.05


@dataclass(frozen=True)
class Team:
    slowdowns: tuple[int, ...]  # How many times as long each peer's step takes.
    seed: int


def train(model: Gpt, team: Team, rank: int, folder: Path) -> None:
    optimizer = RECIPE.optimizer(list(model.parameters()))
    with rumor.torch.Gossip(model, optimizer, preset="wan", name=f"peer{rank}") as gossip:
        deadline = time.monotonic()
        while (step := gossip.stats()["progress"]) < RECIPE.steps:
            deadline += STEP_SECONDS * team.slowdowns[rank]
            optimizer.zero_grad()
            model(corpus().batch(team.seed, rank, gossip.stats()["steps"])).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
            time.sleep(max(0, deadline - time.monotonic()))
            optimizer.param_groups[0]["lr"] = RECIPE.rate_at(step)
            optimizer.step()
        sent = gossip.stats()["bytes_sent"]
        gossip.average()
    torch.save(
        (torch.nn.utils.parameters_to_vector(model.parameters()).detach(), sent),
        folder / f"{rank}.pt",
    )


def measure(team: Team) -> Result:
    torch.set_num_threads(1)
    model = Gpt(RECIPE, team.seed)
    model.compile_for_training()
    model(corpus().batch(0, 0, 0)).backward()
    with (
        shaped_hosts(len(team.slowdowns), "", "", 0) as hosts,
        tempfile.TemporaryDirectory() as name,
    ):
        folder = Path(name)
        topology = hosts.topology(folder / "topology.yaml")
        os.environ.update(
            RUMOR_TOPOLOGY=str(topology), RUMOR_TOKEN=secrets.token_hex(), RUMOR_LOG="warning"
        )

        def run_on(rank: int) -> None:
            hosts.move_to(rank)
            train(model, team, rank, folder)

        context = multiprocessing.get_context("fork")
        peers = [context.Process(target=run_on, args=[rank]) for rank in range(len(team.slowdowns))]
        for peer in peers:
            peer.start()
            hosts.callback(peer.kill)
        for peer in peers:
            peer.join()
        weights, sent = torch.load(folder / "0.pt")
    return Result([held_out_loss(RECIPE, weights)], 8 * sent / RECIPE.steps / len(weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    teams = {"7 fast peers": (1,) * 7, "7 fast peers, and one at a quarter speed": (*(1,) * 7, 4)}
    results: dict[str, list[Result]] = {name: [] for name in teams}
    for seed in range(arguments.seeds):
        for name, slowdowns in teams.items():
            results[name].append(measure_once(arguments.out, measure, Team(slowdowns, seed)))
    print("| Peers | Held-out loss |\n|---|---|")
    for name, own in results.items():
        print(f"| {name} | {show_losses(own)} |")


if __name__ == "__main__":
    main()
