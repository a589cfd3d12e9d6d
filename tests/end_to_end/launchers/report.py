"""Gossips under whatever started it, and leaves what it saw in a folder."""

import json
import sys
from pathlib import Path

import numpy as np

import rumor

# A second peer must be able to follow the first.
for _ in range(2):
    values = np.zeros(1000, np.float32)
    with rumor.Peer([values], init="keep", start_timeout=90) as peer:
        values += peer.rank
        for _ in range(30):
            peer.step()
        report = {"size": peer.size, "value": round(float(values[0]), 3)}
Path(sys.argv[1], f"rank{peer.rank}.json").write_text(json.dumps(report))
