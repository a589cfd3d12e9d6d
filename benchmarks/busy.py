"""How much of their time 4 peers with 124M parameters compute, on slow links with a delay.

A sleep of 0.5 s stands in for a GPU's step. Each step changes one weight per block, so that every
offer has its full size. The peers start a quarter of a step apart, so that each has the cores to
itself for its round, as it would on a machine of its own.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from namespaces import Unavailable, shaped_hosts

import rumor

PARAMETERS = 124_000_000
PEERS = 4
STEP_SECONDS = 0.5
UNTIMED, TIMED = 32, 64


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def be_a_peer(interval: int, threads: int) -> None:
    weights = np.full(PARAMETERS, 0.02, np.float32)
    firsts = weights[::2048]
    random = np.random.default_rng()
    before = most = resident_bytes()
    options: rumor.Options = {"algorithm": "pairwise", "codec": "minmax4", "staleness": 1}
    options |= {"interval": interval, "threads": threads}
    with rumor.Peer([weights], **options) as peer:
        time.sleep(peer.rank * STEP_SECONDS / PEERS)
        for step in range(UNTIMED + TIMED):
            if step == UNTIMED:
                start, sent, in_rumor = time.perf_counter(), peer.stats()["bytes_sent"], 0.0
            firsts += random.normal(0, 1e-4, len(firsts))
            time.sleep(STEP_SECONDS)
            called = time.perf_counter()
            peer.step()
            if step >= UNTIMED:
                in_rumor += time.perf_counter() - called
            most = max(most, resident_bytes())
        busy = 1 - in_rumor / (time.perf_counter() - start)
        bits = 8 * (peer.stats()["bytes_sent"] - sent) / TIMED / PARAMETERS
        peer.mean(0)
    print(json.dumps([100 * busy, bits, (most - before) / weights.nbytes]))


def measure(setting: str) -> str:
    with (
        shaped_hosts(PEERS, "100mbit", "32kb", 0.05) as hosts,
        tempfile.TemporaryDirectory() as tmp,
    ):
        topology = hosts.topology(Path(tmp, "topology.yaml"))
        shared = {**os.environ, "RUMOR_TOPOLOGY": str(topology), "RUMOR_TOKEN": secrets.token_hex()}
        peers = []
        for rank in range(PEERS):
            peer = subprocess.Popen(
                [*hosts.on(rank), sys.executable, __file__, setting],
                env={**shared, "RUMOR_PEER": f"peer{rank}", "RUMOR_LOG": "warning"},
                stdout=subprocess.PIPE,
            )
            peers.append(hosts.enter_context(peer))
            hosts.callback(peer.kill)
        busy, bits, copies = zip(*(json.loads(it.communicate()[0]) for it in peers), strict=True)
    interval, threads = setting.split(":")
    return f"| {interval} | {threads} | {max(bits):.3f} | {min(busy):.1f} | {max(copies):.2f} |"


def main(settings: list[str]) -> None:
    """A setting such as 16:2 gives an interval and a number of threads."""
    print("| Interval | Threads | Bits | Computing (%) | Extra memory (copies) |")
    print("|---|---|---|---|---|")
    for setting in settings or ["16:2", "32:2"]:
        print(measure(setting), flush=True)


if __name__ == "__main__":
    if "RUMOR_PEER" in os.environ:
        be_a_peer(*map(int, sys.argv[1].split(":")))
        sys.exit()
    try:
        main(sys.argv[1:])
    except Unavailable as error:
        sys.exit(f"busy: {error}.")
