"""Puts a delay between hosts, where the kernel has no netem.

delay_line.py SECONDS NAMESPACE=ADDRESS... replaces each host's eth0 with a TUN device, and carries
IPv4 packets between them. It says "ready", and runs until its standard input closes.
"""

import collections
import contextlib
import fcntl
import os
import select
import socket
import struct
import sys
import time

from namespaces import Namespaces

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
# Large packets keep this script's own work small.
MTU = 9000


def plug_in(namespace: str, address: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"delay", IFF_TUN | IFF_NO_PI))
    Namespaces.ip(namespace, "link delete eth0")
    os.spawnlp(os.P_WAIT, "ip", "ip", "link", "set", "delay", "netns", namespace)
    Namespaces.ip(namespace, f"link set delay name eth0 mtu {MTU} up")
    Namespaces.ip(namespace, f"address add {address}/24 dev eth0")
    return device


def main(delay: float, hosts: list[list[str]]) -> None:
    devices = {socket.inet_aton(address): plug_in(name, address) for name, address in hosts}
    print("ready", flush=True)
    flying: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        patience = max(flying[0][0] - time.monotonic(), 0.0005) if flying else None
        for device in select.select([0, *devices.values()], [], [], patience)[0]:
            if device == 0:
                return
            with contextlib.suppress(BlockingIOError):
                while True:
                    flying.append((time.monotonic() + delay, os.read(device, MTU)))
        while flying and flying[0][0] <= time.monotonic():
            packet = flying.popleft()[1]
            if packet[0] >> 4 == 4 and packet[16:20] in devices:
                os.write(devices[packet[16:20]], packet)


if __name__ == "__main__":
    main(float(sys.argv[1]), [word.split("=") for word in sys.argv[2:]])
