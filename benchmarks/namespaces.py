"""Hosts on one machine: network namespaces on a bridge that is in a namespace of its own."""

import contextlib
import ctypes
import json
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self


class Unavailable(Exception):
    """This machine, or this user, cannot make namespaces."""


def call(*command: str) -> None:
    subprocess.run(command, check=True)


class Namespaces(contextlib.ExitStack):
    def __init__(self, count: int) -> None:
        super().__init__()
        prefix = f"rumor-{secrets.token_hex(3)}"
        self.names = [f"{prefix}-{index}" for index in range(count)]
        self.addresses = [f"10.77.0.{index + 1}" for index in range(count)]
        self.switch = f"{prefix}-switch"

    def __enter__(self) -> Self:
        add = ["ip", "netns", "add", self.switch]
        if not shutil.which("ip") or subprocess.run(add, capture_output=True).returncode != 0:
            raise Unavailable("network namespaces need root, and ip and tc from iproute2")
        with contextlib.ExitStack() as made:
            made.callback(call, "ip", "netns", "delete", self.switch)
            self.ip(self.switch, "link add name lan up type bridge")
            # A real switch costs the hosts no CPU time, so this bridge bypasses the firewall.
            off = "for it in /proc/sys/net/bridge/*-call-*; do echo 0 >$it; done 2>/dev/null; :"
            call("ip", "netns", "exec", self.switch, "sh", "-c", off)
            for index, (name, address) in enumerate(zip(self.names, self.addresses, strict=True)):
                call("ip", "netns", "add", name)
                made.callback(call, "ip", "netns", "delete", name)
                veth = f"type veth peer eth0 netns {name}"
                self.ip(self.switch, f"link add p{index} up master lan {veth}")
                self.ip(name, f"address add {address}/24 dev eth0")
                self.ip(name, "link set eth0 up")
                self.ip(name, "link set lo up")
            self.push(made.pop_all())
        return self

    def on(self, index: int) -> list[str]:
        """What to put before a command to run it on a host."""
        return ["ip", "netns", "exec", self.names[index]]

    def move_to(self, index: int) -> None:
        """Moves the calling thread, and those that it starts later, to a host."""
        with Path("/run/netns", self.names[index]).open() as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), 0) != 0:
                raise Unavailable("this process may not enter a network namespace")

    def topology(self, path: Path, count: int | None = None) -> Path:
        """A ring with a peer on each host, or on the first `count`."""
        peers = [
            {"name": f"peer{index}", "address": f"{address}:7400"}
            for index, address in enumerate(self.addresses[:count])
        ]
        path.write_text(json.dumps({"peers": peers}))
        return path

    def throttle(self, index: int, rate: str, burst: str = "4kb", queue: str = "50ms") -> None:
        """Shapes a host's uplink."""
        command = f"tc qdisc replace dev eth0 root tbf rate {rate} burst {burst} latency {queue}"
        call(*self.on(index), *command.split())

    @staticmethod
    def ip(namespace: str, command: str) -> None:
        call("ip", "-n", namespace, *command.split())


@contextlib.contextmanager
def shaped_hosts(count: int, rate: str, burst: str, delay: float) -> Iterator[Namespaces]:
    """Hosts with uplinks of that rate, if one is given, and that one-way delay in seconds."""
    with Namespaces(count) as hosts:
        if delay:
            places = map("{}={}".format, hosts.names, hosts.addresses)
            script = str(Path(__file__).with_name("delay_line.py"))
            command = ["ip", "netns", "exec", hosts.switch, sys.executable, script]
            line = subprocess.Popen(
                [*command, str(delay), *places], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            hosts.enter_context(line)
            if line.stdout is None or not line.stdout.readline():
                raise Unavailable("a link with a delay needs /dev/net/tun")
        for index in range(count if rate else 0):
            hosts.throttle(index, rate, burst)
        yield hosts
