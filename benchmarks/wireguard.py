"""A WireGuard VPN between the homes of a HomeNetwork, with its server as the hub."""

import contextlib
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from home_network import HomeNetwork
from namespaces import Unavailable, call

PORT = 51820
SUBNET = "100.64.0.0/24"
HUB_ADDRESS = "100.64.0.254"


def wg(*arguments: str, text: str = "") -> str:
    return subprocess.check_output(["wg", *arguments], input=text, text=True).strip()


@contextlib.contextmanager
def interface(on: list[str], address: str, settings: str) -> Iterator[None]:
    """Runs wireguard-go, which needs no kernel module, on the host that `on` enters."""
    # The control sockets of all namespaces are in one folder, so each needs a name of its own.
    name = f"rumor{secrets.token_hex(4)}"
    command = [*on, "wireguard-go", "--foreground", name]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not Path(f"/var/run/wireguard/{name}.sock").exists():
                if process.poll() is not None:
                    raise Unavailable("wireguard-go needs /dev/net/tun")
                time.sleep(0.05)
            wg("setconf", name, "/dev/stdin", text=settings)
            call(*on, "ip", "address", "add", f"{address}/24", "dev", name)
            call(*on, "ip", "link", "set", name, "up")
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def wireguard(network: HomeNetwork) -> Iterator[None]:
    """Gives the homes the addresses from 100.64.0.1 on, as in the tutorial."""
    if not shutil.which("wg") or not shutil.which("wireguard-go"):
        raise Unavailable("the VPN needs wireguard-go, and wg from wireguard-tools")
    hub_key = wg("genkey")
    keys = {f"100.64.0.{index + 1}": wg("genkey") for index in range(len(network.homes))}
    hub_settings = f"[Interface]\nPrivateKey = {hub_key}\nListenPort = {PORT}\n" + "".join(
        f"[Peer]\nPublicKey = {wg('pubkey', text=key)}\nAllowedIPs = {address}/32\n"
        for address, key in keys.items()
    )
    # The keepalive holds the router's NAT mapping open, so that the hub can reach the home.
    hub_as_peer = (
        f"[Peer]\nPublicKey = {wg('pubkey', text=hub_key)}\nAllowedIPs = {SUBNET}\n"
        f"Endpoint = {network.server_address}:{PORT}\nPersistentKeepalive = 25\n"
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(interface(network.on_server(), HUB_ADDRESS, hub_settings))
        call(*network.on_server(), "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        for index, (address, key) in enumerate(keys.items()):
            settings = f"[Interface]\nPrivateKey = {key}\n{hub_as_peer}"
            stack.enter_context(interface(network.on(index), address, settings))
        yield
