"""Whether a slow peer is worth having: the small GPT under `preset="wan"`.

The peers are real ones, on loopback. No step waits, so one thread can step them all in turn. The
slow peer gets every fourth turn, and so has exactly a quarter of the speed on any machine.
"""

import argparse
import contextlib
import json
import socket
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import rumor
import torch
from language.gpt import corpus, held_out_loss
from language.results import Result, measure_once, show_losses
from language.simulate import Peers, Run

Member = rumor.Peer[list[NDArray[Any]]]


@dataclass(frozen=True)
class Team:
    slowdowns: tuple[int, ...]  # How many times as long each peer's step takes.
    seed: int


def connect(peers: Peers, stack: contextlib.ExitStack) -> list[Member]:
    entries = []
    for rank in range(len(peers.weights)):
        holder = stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        entries.append({"name": f"peer{rank}", "address": f"127.0.0.1:{holder.getsockname()[1]}"})
    topology = Path(stack.enter_context(tempfile.TemporaryDirectory()), "topology.yaml")
    topology.write_text(json.dumps({"peers": entries}))

    def start(rank: int) -> Member:
        tensors = peers.weights[rank].split(peers.sizes)
        # `auto` would follow the speed of this loop.
        return rumor.Peer(
            tensors, topology=topology, name=f"peer{rank}", preset="wan", interval=12, threads=1
        )

    return list(ThreadPoolExecutor(len(entries)).map(start, range(len(entries))))


def train(team: Team) -> Result:
    torch.set_num_threads(1)
    run = Run("rumor", peers=len(team.slowdowns), seed=team.seed)
    peers = Peers(run)
    rows = list(peers.weights.detach())
    for row, gradient in zip(rows, peers.gradients, strict=True):
        row.grad = gradient
    optimizers = [run.recipe.optimizer([row]) for row in rows]
    with contextlib.ExitStack() as stack:
        members = connect(peers, stack)
        for turn in range(run.recipe.steps):
            for rank, member in enumerate(members):
                stats = member.stats()
                if (turn + 1) % team.slowdowns[rank] != 0 or stats["progress"] >= run.recipe.steps:
                    continue
                peers.find_gradient(rank, corpus().batch(team.seed, rank, stats["steps"]))
                peers.gradients[rank : rank + 1].renorm_(2, 0, 1)
                optimizers[rank].param_groups[0]["lr"] = run.recipe.rate_at(stats["progress"])
                optimizers[rank].step()
                member.step()
        bits = 8 * members[0].stats()["bytes_sent"] / run.recipe.steps / len(rows[0])
        list(ThreadPoolExecutor(len(members)).map(lambda it: (it.average(), it.close()), members))
    return Result([held_out_loss(run.recipe, rows[0])], bits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    teams = {"7 fast peers": (1,) * 7, "7 fast peers, and one at a quarter speed": (*(1,) * 7, 4)}
    runs = [Team(it, seed) for seed in range(arguments.seeds) for it in teams.values()]
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(partial(measure_once, arguments.out, train), runs))
    print("| Peers | Held-out loss |\n|---|---|")
    for index, name in enumerate(teams):
        print(f"| {name} | {show_losses(results[index :: len(teams)])} |")


if __name__ == "__main__":
    main()
