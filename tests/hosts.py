"""Hosts for tests: network namespaces on a bridge that is in a namespace of its own."""

import contextlib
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

    @staticmethod
    def _ip(namespace, command):
        run("ip", "-n", namespace, *command.split())
