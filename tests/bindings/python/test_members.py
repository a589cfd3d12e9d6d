"""What a program sees when other peers leave, join or differ. The peers run on threads."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import rumor
import rumor.torch
import torch
from harness import wait_for


def on_threads(take_part, names):
    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(take_part, names))


def test_rank_and_size_outlast_a_loss_and_a_newcomer_comes_after_all(tmp_path, processes):
    file = processes.topology(tmp_path / "t.yaml", "abc")
    address = json.loads(file.read_text())["peers"][1]["address"]
    lost, joined = threading.Event(), threading.Event()

    def take_part(name):
        if name == "new":
            assert lost.wait(120)
        place = {"join": address} if name == "new" else {"topology": file}
        with rumor.Peer([], name=name, **place) as peer:
            if name == "a":
                return peer.mean(0)
            if name == "new":
                joined.set()
            else:
                peer.mean(0)
                wait_for(lambda: peer.check() or "a" not in peer.members)
                lost.set()
                wait_for(lambda: peer.check() or joined.is_set())
            peer.mean(0)
            seen = peer.rank, peer.size, peer.members
            peer.mean(0)
            return seen

    members = ["b", "c", "new"]
    seen = on_threads(take_part, ["a", *members])
    assert seen[1:] == [(1, 3, members), (2, 3, members), (3, 4, members)]


def test_a_peer_that_adopts_keeps_its_optimizer_state(tmp_path, processes):
    file = processes.topology(tmp_path / "t.yaml", "ab")
    ahead, adopted = threading.Event(), threading.Event()

    def take_part(name):
        model = torch.nn.Linear(1, 1, bias=False)
        # With gradients of 1, this momentum counts the peer's own steps.
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=1)
        place = {"topology": file, "name": name}
        with rumor.torch.Gossip(model, optimizer, step_timeout=0.2, **place) as gossip:

            def step_until(is_done):
                model.weight.grad = torch.ones(1, 1)
                wait_for(lambda: optimizer.step() or is_done())

            if name == "a":
                step_until(lambda: gossip.stats()["steps"] == 30)
                ahead.set()
                step_until(adopted.is_set)
            else:
                step_until(lambda: True)
                assert ahead.wait(120)
                step_until(lambda: gossip.stats()["adoptions"] > 0)
                adopted.set()
            return optimizer.state[model.weight]["momentum_buffer"].item(), gossip.stats()

    _, (momentum, stats) = on_threads(take_part, "ab")
    assert momentum == stats["steps"]
    assert stats["progress"] > 30


def test_peers_whose_soft_terms_differ_warn_and_train_together(tmp_path, processes, capfd):
    file = processes.topology(tmp_path / "t.yaml", "ab")

    def take_part(name):
        with rumor.Peer([], topology=file, name=name, soft_terms={"rate": name}) as peer:
            return peer.mean(peer.rank)

    assert on_threads(take_part, "ab") == [0.5, 0.5]
    assert capfd.readouterr().err.count("differ in their rate") == 2
