"""The benchmarks' hosts, for tests: they skip where there are none, and can cut links."""

import contextlib
import shutil

import pytest
from home_network import home_network
from namespaces import Namespaces, Unavailable

from harness import run


class Hosts(Namespaces):
    def __enter__(self):
        try:
            return super().__enter__()
        except Unavailable as error:
            pytest.skip(str(error))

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


@contextlib.contextmanager
def homes(count):
    """Machines behind NAT and a server, with uplinks of 10 Mbit/s and a delay of 50 ms."""
    try:
        with home_network(count) as network:
            yield network
    except Unavailable as error:
        pytest.skip(str(error))
