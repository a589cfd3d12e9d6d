"""How a peer's time, memory and bytes grow with the model, and with the number of peers.

With arguments, it is one peer of a launch that it has started itself.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rumor

MILLION = 1_000_000


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def measure(
    member: "rumor.Peer[list[np.ndarray]] | rumor.torch.Gossip",
    nudge: Callable[[], object],
    rounds: int,
) -> dict[str, float]:
    """A round's CPU time on all threads, without the nudge that stands for training."""
    times = []
    for _ in range(3):
        before, start = member.stats()["bytes_sent"], time.process_time()
        for _ in range(rounds):
            began = time.thread_time()
            nudge()
            start += time.thread_time() - began
            member.step()
        times.append(1000 * (time.process_time() - start) / rounds)
    sent = (member.stats()["bytes_sent"] - before) / rounds
    result = {"ms": statistics.median(times), "sent": sent, "memory": resident_bytes()}
    member.mean(0)
    return result


def run_model(parameters: int, tensors: int) -> dict[str, float]:
    import torch

    torch.manual_seed(0)
    flat = torch.rand(parameters)
    model = torch.nn.ParameterList(flat.chunk(tensors))
    # The first peer pays for threads and libraries, which do not grow with the model.
    with rumor.torch.Gossip(torch.nn.Linear(1, 1)) as first:
        first.step()
        first.mean(0)
    before = resident_bytes()
    with rumor.torch.Gossip(model) as gossip:
        result = measure(gossip, lambda: flat.mul_(0.99 + gossip.rank / 100 + 1e-3), 6)
    return {**result, "memory": result["memory"] - before}


def run_array(parameters: int) -> dict[str, float]:
    array = np.random.default_rng(0).random(parameters, np.float32)
    with rumor.Peer([array]) as peer:
        return measure(peer, lambda: np.multiply(array, 0.999 - peer.rank / 1e4, out=array), 40)


def launch(peers: int, *arguments: int) -> dict[str, float]:
    """The median over the peers."""
    with tempfile.TemporaryDirectory() as out:
        command = [
            "rumor",
            "launch",
            "-n",
            str(peers),
            "--out",
            out,
            "--",
            sys.executable,
            __file__,
        ]
        output = subprocess.check_output([*command, *map(str, arguments)], text=True)
    results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {key: statistics.median(it[key] for it in results) for key in results[0]}


def simulate(peers: int, parameters: int) -> dict[str, float]:
    arrays = np.random.default_rng(0).random((peers, parameters), np.float32)
    simulation = rumor.Simulation([[it] for it in arrays], init="keep", threads=1)
    times = []
    for _ in range(15):
        arrays *= 0.99
        before, start = simulation.stats()["bytes_sent"], time.process_time()
        simulation.step()
        times.append(1000 * (time.process_time() - start) / peers)
    return {"ms": statistics.median(times), "sent": simulation.stats()["bytes_sent"] - before}


def main() -> None:
    print("| Parameters | Tensors | CPU ms per round | Per million parameters | Memory (copies) |")
    print("|---" * 5 + "|")
    for millions, tensors in [(10, 1), (30, 1), (100, 1), (10, 5000), (100, 5000)]:
        it = launch(3, millions * MILLION, tensors)
        copies = it["memory"] / (4 * millions * MILLION)
        cells = f"{it['ms']:.1f} | {it['ms'] / millions:.2f} | {copies:.2f}"
        print(f"| {millions}M | {tensors:,} | {cells} |", flush=True)
    print("\n| Peers | Parameters | CPU ms per peer and round | Bytes |\n|---|---|---|---|")
    for peers in (4, 8, 16, 32, 64, 256, 1024):
        real = peers <= 32
        parameters = 4 * MILLION if real else MILLION // 5
        it = launch(peers, parameters) if real else simulate(peers, parameters)
        kind = "processes" if real else "simulated"
        print(
            f"| {peers:,} {kind} | {parameters:,} | {it['ms']:.2f} | {it['sent']:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    if sizes := [int(word) for word in sys.argv[1:]]:
        sys.stdout.write(json.dumps(run_model(*sizes) if sizes[1:] else run_array(*sizes)) + "\n")
    else:
        main()
