"""Hosts for tests: network namespaces on a bridge that is in a namespace of its own."""

import contextlib
import json
import secrets
import shutil
import subprocess

import pytest

from harness import run


class Hosts(contextlib.ExitStack):
    def __init__(self, count):
        super().__init__()
        prefix = f"rumor-{secrets.token_hex(3)}"
        self.names = [f"{prefix}-{index}" for index in range(count)]
        self.addresses = [f"10.77.0.{index + 1}" for index in range(count)]
        self._switch = f"{prefix}-switch"

    def __enter__(self):
        add = ["ip", "netns", "add", self._switch]
        if not shutil.which("ip") or subprocess.run(add, capture_output=True).returncode != 0:
            pytest.skip("network namespaces need root and iproute2")
        self.callback(run, "ip", "netns", "delete", self._switch)
        self._ip(self._switch, "link add name lan up type bridge")
        for index, (name, address) in enumerate(zip(self.names, self.addresses, strict=True)):
            run("ip", "netns", "add", name)
            self.callback(run, "ip", "netns", "delete", name)
            self._ip(
                self._switch, f"link add p{index} up master lan type veth peer eth0 netns {name}"
            )
            self._ip(name, f"address add {address}/24 dev eth0")
            self._ip(name, "link set eth0 up")
            self._ip(name, "link set lo up")
        return self

    def on(self, index):
        """What to put before a command to run it on a host."""
        return ["ip", "netns", "exec", self.names[index]]

    def topology(self, path):
        """A ring with a peer on each host."""
        peers = [
            {"name": f"peer{index}", "address": f"{address}:7400"}
            for index, address in enumerate(self.addresses)
        ]
        path.write_text(json.dumps({"peers": peers}))
        return path

    def filter(self, index, rule):
        """Puts an nftables rule on all that comes to a host, or leaves it. None removes it."""
        if not shutil.which("nft"):
            pytest.skip("this needs nftables")
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}"
            for hook in ["input", "output"]
        ]
        script = "flush ruleset" if rule is None else f"table inet t {{ {'; '.join(chains)}; }}"
        run(*self.on(index), "nft", "-f", "-", input=script + "\n")

    def throttle(self, index, rate):
        command = f"tc qdisc add dev eth0 root tbf rate {rate} burst 4kb latency 50ms"
        run(*self.on(index), *command.split())

    @staticmethod
    def _ip(namespace, command):
        run("ip", "-n", namespace, *command.split())
