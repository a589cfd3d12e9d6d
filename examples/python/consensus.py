"""Peers agree on the mean of their arrays, talking only to their neighbours.

rumor launch -n 8 --graph torus -- python consensus.py
"""

import numpy as np

import rumor

values = np.zeros(100_000, np.float32)
with rumor.Peer([values], init="keep") as peer:
    values[:] = np.random.default_rng(peer.rank).normal(peer.rank, 1, values.shape)
    for step in range(41):
        if step % 10 == 0:
            [mean] = peer.averaged()
            distance = peer.mean(np.abs(values - mean).mean())
            if peer.rank == 0:
                print(f"round {step:2}: mean distance from the average {distance:.2e}")
        peer.step()
