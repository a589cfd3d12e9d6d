"""Follows docs/tutorials/home-machines.md on loopback. benchmarks/home.py does so behind NAT."""

import gzip
import json
from pydoc_data.topics import topics

import pytest

from docs.tutorial import Tutorial

PEERS = ["desktop", "laptop", "old-pc"]
STEPS = 600


def prepare_machines(page, folder):
    """Returns each machine's working folder. Python's manual stands in for the dictionary."""
    text = folder / "clone/data/gcide/gcide.dict.dz"
    text.parent.mkdir(parents=True)
    text.write_bytes(gzip.compress("\n".join(topics.values()).encode()))
    (folder / "server").mkdir()
    for name in PEERS:
        (folder / name).mkdir()
        page.run("mkdir ~/home-run", folder / "clone", HOME=folder / name)
    return {"server": folder / "server"} | {it: folder / it / "home-run" for it in PEERS}


@pytest.mark.parametrize("way", ["relay", "vpn"])
def test_three_machines_end_with_one_trained_model(tmp_path, processes, way):
    page = Tutorial("home-machines")
    relay = processes.address()
    page.replace("relay.example.org:7400", relay)
    page.replace("0.0.0.0:7400", relay)
    for host in (1, 2, 3):
        page.replace(f"100.64.0.{host}:7400", processes.address())
    page.replace("steps: 16000", f"steps: {STEPS}")
    # So short a run could end before a late third peer has joined.
    page.replace("start_peers: 2", "start_peers: 3")

    machines = prepare_machines(page, tmp_path)
    desktop = machines["desktop"]
    page.write_files(desktop)
    if way == "vpn":
        (desktop / "home.yaml").write_text(page.block("yaml", "for a VPN"))
    page.run("rumor certs", desktop)
    for archive in desktop.glob("*.tar"):
        archive.rename(machines[archive.stem] / archive.name)

    def start(machine, containing, log):
        return page.start(processes, containing, machines[machine], tmp_path / f"{log}.log")

    if way == "relay":
        start("server", "rumor relay", "relay")
    start("desktop", "rumor status", "status")
    peers = {name: start(name, f"--name {name}", name) for name in PEERS}
    for name, peer in peers.items():
        assert peer.wait(200) == 0, (tmp_path / f"{name}.log").read_text()

    results = [machines[name] / "results" for name in PEERS]
    assert len({(it / "model.safetensors").read_bytes() for it in results}) == 1
    summary = json.loads((results[0] / "summary.json").read_text())
    assert [it["name"] for it in summary["peers"]] == PEERS
    assert all(it["steps"] > 0 and it["bytes_sent"] > 0 for it in summary["peers"])
    # An untrained model has ln 256 = 5.5, and one that knows only the letters' frequencies has 3.
    assert summary["test_loss"] < 2.6
    assert list(machines["server"].rglob("*.key")) == []
    status = (tmp_path / "status.log").read_text()
    columns = page.block("text", "PACE").splitlines()[0].split()
    assert columns in [line.split() for line in status.splitlines()], status
