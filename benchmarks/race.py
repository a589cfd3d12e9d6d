"""Trains one model in each way of contenders.py, on 4 hosts with shaped links.

It prints tables, and writes every heat's result and a chart to the folder `--out`.
"""

import argparse
import importlib.util
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from contenders import CONTENDERS, HEAVY
from namespaces import Unavailable, shaped_hosts
from race_report import report
from racer import STEPS

HERE = Path(__file__).parent
PEERS = 4
# For each link: its rate, the burst size for tbf, and the one-way delay.
LINKS = {
    "Unshaped": ("", "", 0.0),
    "1 Gbit/s": ("1gbit", "256kb", 0.0),
    "100 Mbit/s": ("100mbit", "32kb", 0.0),
    "100 Mbit/s, 50 ms": ("100mbit", "32kb", 0.025),
}
Heat = dict[str, Any]


def run_together(link: str, heats: list[Heat]) -> list[Heat]:
    with shaped_hosts(PEERS, *LINKS[link]) as hosts, tempfile.TemporaryDirectory() as folder:
        shared = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "MASTER_ADDR": hosts.addresses[0],
            "MASTER_PORT": "29500",
            "WORLD_SIZE": str(PEERS),
            "GLOO_SOCKET_IFNAME": "eth0",
            "TORCH_CPP_LOG_LEVEL": "ERROR",
            "RUMOR_TOPOLOGY": str(hosts.topology(Path(folder, "topology.yaml"))),
            "RUMOR_TOKEN": secrets.token_hex(),
            "RUMOR_LOG": "warning",
        }
        racers = []
        for rank, address in enumerate(hosts.addresses):
            own = {"RANK": str(rank), "RUMOR_PEER": f"peer{rank}", "HOST_ADDRESS": address}
            racer = subprocess.Popen(
                [*hosts.on(rank), sys.executable, str(HERE / "racer.py"), json.dumps(heats)],
                env={**shared, **own},
                stdout=subprocess.PIPE,
                text=True,
            )
            racers.append(hosts.enter_context(racer))
            hosts.callback(racer.kill)
        results = []
        for line in racers[0].stdout or []:
            if line.startswith("{"):
                results.append(result := {"link": link, **json.loads(line)})
                print(f"{link}: {result['name']}, {result['ms']:.1f} ms", file=sys.stderr)
        if len(results) < len(heats) or any(racer.wait() for racer in racers):
            print(f"race: a peer failed on the link {link}", file=sys.stderr)
    return results


def run(link: str, heats: list[Heat]) -> list[Heat]:
    """hivemind forks, and leaves processes behind that would slow the others. So it runs apart."""
    groups = [
        [it for it in heats if (it["name"] == "hivemind") == apart] for apart in (False, True)
    ]
    return [result for group in groups if group for result in run_together(link, group)]


def timing_heat(name: str, link: str) -> Heat:
    contender = CONTENDERS[name]
    timed = HEAVY.get(name, contender.timed) if link.startswith("100") else contender.timed
    return {"name": name, "untimed": contender.untimed, "timed": timed, "seed": 0, "tests": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    parser.add_argument("--seeds", type=int, default=1, help="of each whole training")
    parser.add_argument("--link", action="append", choices=LINKS, help="only this; may repeat")
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="likewise")
    arguments = parser.parse_args()
    names = arguments.only or list(CONTENDERS)
    if "hivemind" in names and importlib.util.find_spec("hivemind") is None:
        print("race: hivemind is not installed, and is left out", file=sys.stderr)
        names.remove("hivemind")

    results = []
    for link in arguments.link or LINKS:
        results += run(link, [timing_heat(name, link) for name in names] * arguments.repeats)
    for adapts, link in [(False, "Unshaped"), (True, "100 Mbit/s")]:
        whole = [
            {"name": name, "untimed": 0, "timed": STEPS, "seed": seed, "tests": True}
            for seed in range(arguments.seeds)
            for name in names
            if CONTENDERS[name].adapts == adapts
        ]
        results += run(link, whole)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "race.json").write_text(json.dumps(results, indent=1))
    report(results, arguments.out / "race.svg")


if __name__ == "__main__":
    try:
        main()
    except Unavailable as error:
        sys.exit(f"race: {error}.")
