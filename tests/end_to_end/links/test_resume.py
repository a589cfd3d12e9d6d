"""Real links that slow down or go out, between hosts in namespaces."""

import sys
import time

from hosts import Hosts

# Takes a step for each line that it reads.
STEPPER = """
import sys, numpy as np, rumor
weights = np.zeros(400_000, np.float32)
peer = rumor.Peer([weights], failure_timeout=float(sys.argv[1]), min_peers=2, overlap=False)
for _ in sys.stdin:
    weights += np.random.rand(weights.size)
    peer.step()
    print(flush=True)
peer.close()
"""


class Pair:
    def __init__(self, hosts, processes, folder, failure_timeout):
        env = {"RUMOR_TOPOLOGY": str(hosts.topology(folder / "t.yaml")), "RUMOR_TOKEN": "t"}
        command = [sys.executable, "-c", STEPPER, failure_timeout]
        self.peers = [
            processes.start(*hosts.on(i), *command, env={**env, "RUMOR_PEER": f"peer{i}"}, stdin=-1)
            for i in range(2)
        ]

    def take_steps(self, count, meanwhile=lambda: None):
        for peer in self.peers * count:
            print(file=peer.stdin, flush=True)
        meanwhile()
        for peer in self.peers * count:
            assert peer.stdout.readline(), peer.stderr.read()

    def assert_never_parted(self):
        for peer in self.peers:
            peer.stdin.close()
        for peer in self.peers:
            assert (peer.wait(120), "warning" in peer.stderr.read()) == (0, False)


def test_a_fast_link_that_suddenly_slows_down_is_not_dropped(tmp_path, processes):
    with Hosts(2) as hosts:
        pair = Pair(hosts, processes, tmp_path, failure_timeout=2)
        pair.take_steps(10)
        # A frame of 256 KiB now takes longer than the timeout.
        hosts.throttle(0, "900kbit")
        pair.take_steps(1)
        pair.assert_never_parted()


def test_an_outage_within_the_timeout_is_not_noticed(tmp_path, processes):
    with Hosts(2) as hosts:
        pair = Pair(hosts, processes, tmp_path, failure_timeout=6)
        pair.take_steps(2)

        # TCP sends again after about 3.3 s and then 6.6 s, which would be too late.
        def outage():
            time.sleep(3.5)
            hosts.filter(0, None)

        hosts.filter(0, "drop")
        pair.take_steps(2, outage)
        pair.assert_never_parted()
