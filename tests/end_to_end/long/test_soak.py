"""Ten minutes of the demo job, with a peer killed every 2 s. `./dev bench soak` runs it."""

import contextlib
import itertools
import os
import random
import signal
import statistics
import time
from pathlib import Path

from harness import ROOT, events_of, last_step, peer_pid, run, wait_for

MINUTES = 10
# These two live through it all, so that a leak has time to show.
WATCHED = ["peer2", "peer5"]


def usage(pid):
    """Resident megabytes, and open files."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir(f"/proc/{pid}/fd"))


def test_soak(tmp_path, processes):
    flags = [
        "--restart",
        "--out",
        tmp_path,
        "--set",
        "steps=10000000",
        "--set",
        "optimizer.lr=0.01",
    ]
    log = processes.enter_context((tmp_path / "launcher.log").open("w"))
    launcher = processes.start(
        "rumor",
        "launch",
        "-n",
        8,
        *flags,
        "examples/fashion-mnist.yaml",
        cwd=ROOT,
        stdout=log,
        stderr=log,
    )
    wait_for(lambda: last_step(tmp_path, "peer0")["step"] > 0)
    watched = [peer_pid(launcher, name) for name in WATCHED]
    victims = [name for rank in range(8) if (name := f"peer{rank}") not in WATCHED]
    choose = random.Random(0).choice

    print("\n| Minute | Steps | Memory (MB) | Open files |\n|---|---|---|---|")
    rates, memories, kills = [], [], 0
    for minute in range(MINUTES):
        first_step, samples = last_step(tmp_path, WATCHED[0])["step"], []
        for _ in range(30):
            time.sleep(2)
            with contextlib.suppress(ProcessLookupError, TypeError):
                os.kill(peer_pid(launcher, choose(victims)), signal.SIGKILL)
                kills += 1
            samples.append(max(map(usage, watched)))
        rates.append(last_step(tmp_path, WATCHED[0])["step"] - first_step)
        memory, files = map(statistics.median, zip(*samples, strict=True))
        memories.append(memory)
        print(f"| {minute + 1} | {rates[-1]} | {memory:.0f} | {files:.0f} |", flush=True)
    run("rumor", "stop", tmp_path)
    assert launcher.wait(120) == 0

    steps = events_of(tmp_path, WATCHED[0])
    gap = max(after["seconds"] - before["seconds"] for before, after in itertools.pairwise(steps))
    losses = [statistics.mean(it["loss"] for it in part) for part in (steps[:100], steps[-100:])]
    joins = sum(len(events_of(tmp_path, name, "start")) - 1 for name in victims)
    print(f"{kills} kills, {joins} rejoins; ten steps took at most {gap:.1f} s")
    print(f"The loss fell from {losses[0]:.3f} to {losses[1]:.3f}")
    assert min(rates) > statistics.median(rates) / 2
    assert memories[-1] < memories[1] * 1.05
    assert losses[1] < losses[0]
