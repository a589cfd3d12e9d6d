"""What a slow peer, a slow link and a large transfer cost the other peers.

Each peer has a network namespace and a million float32 parameters. A sleep stands in for its step.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from namespaces import Namespaces, Unavailable, call, shaped_hosts

import rumor

PARAMETERS = 1_000_000
PEERS = 8
STEP_SECONDS = 0.1
RATE = 20e6


@dataclass(frozen=True)
class Plan:
    """What one peer does."""

    options: rumor.Options = field(default_factory=rumor.Options)
    steps: int = 300
    slowdown: float = 1
    delay: float = 0  # The seconds before it starts.


@dataclass(frozen=True)
class Times:
    began: float
    started: float
    steps: list[float]  # When each step ended.
    met: float  # When all peers had ended their steps.
    averaged: float

    @property
    def speed(self) -> float:
        return len(self.steps) / (self.steps[-1] - self.started)

    @property
    def longest_pause(self) -> float:
        return float(np.diff([self.started, *self.steps]).max()) - STEP_SECONDS


def be_a_peer(plan: Plan) -> None:
    random = np.random.default_rng()
    weights = random.standard_normal(PARAMETERS, np.float32)
    firsts = weights[::64]
    time.sleep(plan.delay)
    began = time.time()
    with rumor.Peer([weights], **(plan.options | {"threads": 1})) as peer:
        started, steps = time.time(), []
        while peer.stats()["progress"] < plan.steps:
            firsts += random.normal(0, 1e-3, len(firsts))
            time.sleep(STEP_SECONDS * plan.slowdown)
            peer.step()
            steps.append(time.time())
        peer.mean(0)
        met = time.time()
        peer.average()
        print(json.dumps(asdict(Times(began, started, steps, met, time.time()))))


def run(plans: list[Plan], shape: Callable[[Namespaces], None] = lambda hosts: None) -> list[Times]:
    """The peers beyond the first 8 are newcomers."""
    with shaped_hosts(len(plans), "", "", 0) as hosts, tempfile.TemporaryDirectory() as folder:
        shape(hosts)
        topology = hosts.topology(Path(folder, "topology.yaml"), PEERS)
        shared = {**os.environ, "RUMOR_TOKEN": secrets.token_hex(), "RUMOR_LOG": "warning"}
        peers = []
        for rank, plan in enumerate(plans):
            way_in = {"RUMOR_TOPOLOGY": str(topology)}
            if rank >= PEERS:
                way_in = {"RUMOR_JOIN": f"{hosts.addresses[0]}:7400"}
            peer = subprocess.Popen(
                [*hosts.on(rank), sys.executable, __file__, json.dumps(asdict(plan))],
                env={**shared, **way_in, "RUMOR_PEER": f"peer{rank}"},
                stdout=subprocess.PIPE,
            )
            peers.append(hosts.enter_context(peer))
            hosts.callback(peer.kill)
        return [Times(**json.loads(it.communicate()[0])) for it in peers]


def with_rates(rates: dict[int, float]) -> Callable[[Namespaces], None]:
    """Every uplink has 20 Mbit/s. The hosts in `rates` have that rate instead, both ways."""

    def shape(hosts: Namespaces) -> None:
        for index in range(len(hosts.names)):
            hosts.throttle(index, f"{rates.get(index, RATE):.0f}bit", "32kb", "100ms")
        for index, rate in rates.items():
            downlink = (
                f"tc qdisc add dev p{index} root tbf rate {rate:.0f}bit burst 32kb latency 100ms"
            )
            call("ip", "netns", "exec", hosts.switch, *downlink.split())

    return shape


def measure_transfers() -> None:
    copy = 32 * PARAMETERS / RATE
    print(f"One copy of the model takes {copy:.1f} s on an uplink.\n")
    print("| Options | Start (s) | `average()` (s) |\n|---|---|---|")
    settings: list[rumor.Options] = [
        {},
        {"preset": "wan"},
        {"preset": "wan", "average_codec": "minmax8"},
    ]
    for options in settings:
        times = run([Plan(options, steps=1)] * PEERS, with_rates({}))
        start = max(it.started for it in times) - max(it.began for it in times)
        average = max(it.averaged for it in times) - min(it.met for it in times)
        print(f"| {options or 'The defaults'} | {start:.1f} | {average:.1f} |", flush=True)
    print()


def measure_speeds() -> None:
    wan: rumor.Options = {"preset": "wan"}
    usual = Plan(wan)
    alone = run([usual])[0].speed
    cases = {
        "All equal": ([usual] * PEERS, {}),
        "One peer at a quarter speed": ([*[usual] * (PEERS - 1), Plan(wan, slowdown=4)], {}),
        "One link at 2 Mbit/s": ([usual] * PEERS, {3: RATE / 10}),
        "A newcomer at 2 Mbit/s": (
            [*[Plan(wan, 500)] * PEERS, Plan(wan, 500, delay=12)],
            {PEERS: 2e6},
        ),
    }
    print("| Case | Slowest of the others (% of a peer alone) | Longest pause (s) |\n|---|---|---|")
    for name, (plans, rates) in cases.items():
        times = run(plans, with_rates(rates))
        others = [
            it
            for it, plan in zip(times, plans, strict=True)
            if (plan.slowdown, plan.delay) == (1, 0)
        ]
        speed = 100 * min(it.speed for it in others) / alone
        print(
            f"| {name} | {speed:.1f} | {max(it.longest_pause for it in others):.2f} |", flush=True
        )


if __name__ == "__main__":
    if "RUMOR_PEER" in os.environ:
        be_a_peer(Plan(**json.loads(sys.argv[1])))
        sys.exit()
    try:
        measure_transfers()
        measure_speeds()
    except Unavailable as error:
        sys.exit(f"unequal: {error}.")
