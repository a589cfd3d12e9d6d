"""Runs examples/python/lora_trainer.py on three hosts with slow uplinks, under Rumor and DDP."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from namespaces import shaped_hosts

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "python" / "lora_trainer.py"
PEERS = 3


def train(flags: list[str], rate: str) -> str:
    """Returns the cells of one row. Both kinds of run find their peers by torchrun's variables."""
    with shaped_hosts(PEERS, rate, "32kb", 0) as hosts, tempfile.TemporaryDirectory() as out:
        shared = {
            "WORLD_SIZE": str(PEERS),
            "LOCAL_RANK": "0",
            "MASTER_ADDR": hosts.addresses[0],
            "MASTER_PORT": "29500",
            "GLOO_SOCKET_IFNAME": "eth0",
            "RUMOR_TOKEN": "a token for this benchmark",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
        }
        began = time.monotonic()
        peers = [
            subprocess.Popen(
                [*hosts.on(rank), sys.executable, str(EXAMPLE), "--out", out, *flags],
                env={**os.environ, **shared, "RANK": str(rank)},
                stdout=subprocess.PIPE if rank == 0 else subprocess.DEVNULL,
                text=True,
            )
            for rank in range(PEERS)
        ]
        for peer in peers:
            hosts.callback(peer.kill)
        found = re.search(r"held-out loss (\S+) after (\d+) s", peers[0].communicate()[0])
        if not found or any(peer.wait() for peer in peers):
            raise SystemExit("a peer has failed.")
        return f"{found[1]} | {found[2]} | {time.monotonic() - began:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(epilog="Other options go to the example.")
    parser.add_argument("--rate", default="10mbit", help='as tc takes it, or "" for no limit')
    parser.add_argument("--only", choices=["Rumor", "DDP"])
    options, flags = parser.parse_known_args()
    # The hosts cannot reach the hub, so this fills the cache.
    fetch = (
        "import transformers as t; from finetune_gpt2 import MODEL;"
        "t.AutoTokenizer.from_pretrained(MODEL); t.AutoModelForCausalLM.from_pretrained(MODEL)"
    )
    subprocess.run([sys.executable, "-c", fetch], cwd=EXAMPLE.parent, check=True)
    print("| Method | Held-out loss | Training (s) | Whole script (s) |\n|---|---|---|---|")
    for name, own in [("Rumor", []), ("DDP", ["--ddp"])]:
        if options.only in (None, name):
            print(f"| {name} | {train([*own, *flags], options.rate)} |", flush=True)


if __name__ == "__main__":
    main()
