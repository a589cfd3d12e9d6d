"""Machines behind NAT, each with a router of its own, and one server that all of them can reach."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator

from namespaces import Namespaces, Unavailable, call, shaped_hosts

# As a home router does, this lets in only the answers to what went out.
ROUTER_RULES = """
table ip router {
  chain out { type nat hook postrouting priority 100; oifname eth0 masquerade random; }
  chain through {
    type filter hook forward priority 0; ct state established,related accept; iifname eth0 drop;
  }
  chain itself { type filter hook input priority 0; iifname eth0 drop; }
}
"""


class HomeNetwork:
    """Home `i` is behind host `i` of `internet`, and the server is its last host."""

    def __init__(self, internet: Namespaces) -> None:
        self.internet = internet
        self.homes = [f"{router}-home" for router in internet.names[:-1]]
        self.server_address = internet.addresses[-1]
        for index, home in enumerate(self.homes):
            call("ip", "netns", "add", home)
            internet.callback(call, "ip", "netns", "delete", home)
            router = internet.names[index]
            internet.ip(router, f"link add lan up type veth peer eth0 netns {home}")
            internet.ip(router, "address add 192.168.1.1/24 dev lan")
            # Every home has the same private address.
            internet.ip(home, "address add 192.168.1.2/24 dev eth0")
            internet.ip(home, "link set eth0 up")
            internet.ip(home, "link set lo up")
            internet.ip(home, "route add default via 192.168.1.1")
            call(*internet.on(index), "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
            self.load_rules(index, ROUTER_RULES)

    def on(self, index: int) -> list[str]:
        """What to put before a command to run it in a home."""
        return ["ip", "netns", "exec", self.homes[index]]

    def on_server(self) -> list[str]:
        return self.internet.on(-1)

    def set_cut_off(self, index: int, is_cut_off: bool) -> None:
        """Has a home's router drop everything, or stop doing so."""
        drop = "table ip cut { chain c { type filter hook forward priority -1; drop; }; }"
        self.load_rules(index, drop if is_cut_off else "delete table ip cut")

    def forget_connections(self, index: int) -> None:
        """Has a home's router lose its NAT mappings, as it does when it dials in again."""
        address = f"{self.internet.addresses[index]}/24 dev eth0"
        for verb in ["delete", "add"]:
            self.internet.ip(self.internet.names[index], f"address {verb} {address}")

    def load_rules(self, index: int, rules: str) -> None:
        command = [*self.internet.on(index), "nft", "-f", "-"]
        subprocess.run(command, input=rules + "\n", text=True, check=True)


@contextlib.contextmanager
def home_network(homes: int, rate: str = "10mbit", delay: float = 0.05) -> Iterator[HomeNetwork]:
    """Each router and the server have an uplink of that rate. A packet between any two of them
    takes `delay` seconds, so one that goes through the server takes twice that."""
    if not shutil.which("nft"):
        raise Unavailable("NAT needs nft from nftables")
    with shaped_hosts(homes + 1, rate, "32kb", delay) as internet:
        yield HomeNetwork(internet)
