"""Runs the commands of docs/tutorials/home-machines.md behind NAT, without faults and with them."""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from home_network import HomeNetwork, home_network
from namespaces import Unavailable
from wireguard import wireguard

ROOT = Path(__file__).resolve().parent.parent
GUIDE = ROOT / "docs" / "tutorials" / "home-machines.md"
PEERS = ["desktop", "laptop", "old-pc"]
LARGEST_GAP = 0.05


class Failure(Exception):
    pass


class Tutorial(contextlib.ExitStack):
    """The guide's machines. Each has a folder of its own, and gets only the files that it says."""

    def __init__(self, network: HomeNetwork, folder: Path, overrides: list[str]) -> None:
        super().__init__()
        self.network, self.folder, self.overrides = network, folder, overrides
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.relay: subprocess.Popen[bytes] | None = None
        self.began = time.monotonic()
        page = GUIDE.read_text().replace("relay.example.org", network.server_address)
        self.blocks: list[tuple[str, str]] = re.findall(r"```sh\n# On (\S+)\n(.*?)```", page, re.S)
        shutil.rmtree(folder, ignore_errors=True)
        for machine in [*PEERS, "server"]:
            (folder / machine).mkdir(parents=True)
            (folder / machine / "data").symlink_to(ROOT / "data")
        for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.S):
            (folder / "desktop" / name).write_text(text)
        [self.vpn_topology] = re.findall(r"```yaml\n# home.yaml, for a VPN\n(.*?)```", page, re.S)

    def use_vpn(self) -> None:
        self.enter_context(wireguard(self.network))
        (self.folder / "desktop" / "home.yaml").write_text(self.vpn_topology)

    def start_relay(self) -> None:
        self.relay = self.start("server", "rumor relay")

    def break_connections(self) -> None:
        """Restarts the relay. Over a VPN, all routers lose their NAT mappings instead."""
        if self.relay is None:
            self.say("the routers lose their NAT mappings")
            for index in range(len(PEERS)):
                self.network.forget_connections(index)
            return
        self.say("the relay restarts")
        self.relay.kill()
        time.sleep(3)
        self.start_relay()

    def start(self, machine: str, command: str) -> subprocess.Popen[bytes]:
        """Runs the guide's block of commands for that machine that has that one."""
        [block] = [text for place, text in self.blocks if place == machine and command in text]
        *before, last = block.splitlines()
        if command == "rumord":
            last += "".join(f" --set {shlex.quote(it)}" for it in self.overrides)
        on = self.network.on(PEERS.index(machine)) if machine in PEERS else self.network.on_server()
        with (self.folder / machine / f"{command.split()[-1]}.log").open("a") as log:
            process = subprocess.Popen(
                [*on, "sh", "-ec", "\n".join([*before, f"exec {last}"])],
                cwd=self.folder / machine,
                env={**os.environ, "OMP_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_peer(self, name: str) -> None:
        self.say(f"{name} starts")
        self.running[name] = self.start(name, "rumord")

    def hand_out_credentials(self) -> None:
        if self.start("desktop", "rumor certs").wait() != 0:
            raise Failure(f"see {self.folder}/desktop/certs.log")
        for archive in (self.folder / "desktop").glob("*.tar"):
            archive.rename(self.folder / archive.stem / archive.name)

    def last_event(self, name: str, kind: str) -> dict[str, Any]:
        log = self.folder / name / "results" / f"{name}.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return next((it for it in map(json.loads, reversed(lines)) if it["event"] == kind), {})

    def share_done(self) -> float:
        step: int = self.last_event("desktop", "step").get("step", 0)
        steps: int = self.last_event("desktop", "start").get("steps", 1)
        return step / steps

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 1800
        while not condition():
            for name, process in self.running.items():
                if process.poll() is not None:
                    raise Failure(
                        f"{name} ended before {what}; see {self.folder / name}/rumord.log. "
                        "If it has finished, give the job more steps with --set steps=N."
                    )
            if time.monotonic() > deadline:
                raise Failure(f"half an hour has passed before {what}; see {self.folder}")
            time.sleep(0.5)

    def wait_for_members(self, what: str, count: int) -> None:
        self.wait_until(what, lambda: self.last_event("desktop", "step").get("members") == count)
        self.say(what)

    def wait_for_share(self, share: float) -> None:
        self.wait_until(f"{share:.0%} of the steps", lambda: self.share_done() >= share)

    def set_asleep(self, name: str, is_asleep: bool) -> None:
        """A sleeping machine answers nothing, and its router forgets its connections."""
        self.say(f"{name} {'sleeps' if is_asleep else 'wakes'}")
        self.network.forget_connections(PEERS.index(name))
        self.network.set_cut_off(PEERS.index(name), is_asleep)
        self.running[name].send_signal(signal.SIGSTOP if is_asleep else signal.SIGCONT)

    def finish(self) -> float:
        """Checks that all end with one model, and returns its test loss."""
        for name, process in self.running.items():
            if process.wait(3600) != 0:
                raise Failure(f"{name} failed; see {self.folder / name}/rumord.log")
        results = [self.folder / name / "results" for name in PEERS]
        if len({(it / "model.safetensors").read_bytes() for it in results}) != 1:
            raise Failure(f"the peers ended with different models; see {self.folder}")
        summary = json.loads((results[0] / "summary.json").read_text())
        steps = ", ".join(f"{it['name']} {it['steps']}" for it in summary["peers"])
        self.say(f"one model, with a test loss of {summary['test_loss']:.3f}; own steps: {steps}")
        return float(summary["test_loss"])

    def say(self, text: str) -> None:
        print(
            f"{time.monotonic() - self.began:5.0f} s {self.share_done():4.0%}  {text}", flush=True
        )


def play(folder: Path, overrides: list[str], *, over_vpn: bool, with_faults: bool) -> float:
    print("With faults" if with_faults else "Without faults", flush=True)
    with home_network(len(PEERS)) as network, Tutorial(network, folder, overrides) as run:
        if over_vpn:
            run.use_vpn()
        run.hand_out_credentials()
        run.start("desktop", "rumor status")
        run.start_peer("desktop")
        run.start_peer("laptop")
        if not over_vpn:
            run.start_relay()
        if with_faults:
            run.wait_for_share(0.05)
        run.start_peer("old-pc")
        run.wait_for_members("all three train", 3)
        if with_faults:
            run.wait_for_share(0.2)
            run.set_asleep("laptop", True)
            run.wait_for_members("the others go on without laptop", 2)
            run.set_asleep("laptop", False)
            run.wait_for_members("laptop is back", 3)
            run.wait_for_share(0.7)
            run.break_connections()
        return run.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/home"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--vpn", action="store_true", help="use WireGuard in place of the relay")
    arguments = parser.parse_args()
    # An exception removes the namespaces, where the signal's default action would leave them.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        out, overrides, over_vpn = arguments.out, arguments.set, arguments.vpn
        clean = play(out / "clean", overrides, over_vpn=over_vpn, with_faults=False)
        faulty = play(out / "faults", overrides, over_vpn=over_vpn, with_faults=True)
    except (Failure, Unavailable) as error:
        sys.exit(f"home: {error}")
    print(f"Test loss {faulty:.3f} with faults, and {clean:.3f} without.")
    if not abs(faulty - clean) <= LARGEST_GAP:
        sys.exit(f"home: the losses differ by more than {LARGEST_GAP}.")


if __name__ == "__main__":
    main()
