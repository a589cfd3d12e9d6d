"""A real link that is lost before any peer has weights."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import rumor
from taps import BitFlipper


def test_peers_start_although_their_first_handshake_fails_at_one_end(tmp_path, processes):
    address = processes.address()
    # Each end opens the link once it has the other's terms. Only one end gets them undamaged.
    with BitFlipper(address, b"list of peers", spared_matches=1) as tap:
        peers = [{"name": "a", "address": tap.address, "listen": address}]
        peers += [{"name": "b", "address": processes.address()}]
        file = tmp_path / "t.yaml"
        file.write_text(json.dumps({"peers": peers}))

        def take_part(name):
            weights = np.full(100, 3 if name == "a" else 7, np.float32)
            with rumor.Peer([weights], topology=file, name=name, codec="fp32") as peer:
                peer.step()
                peer.average()
            return weights

        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(take_part, "ab"))
    assert tap.has_flipped
    assert all((it == 3).all() for it in results)
