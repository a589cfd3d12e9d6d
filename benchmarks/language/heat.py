"""Trains the small GPT on 8 processes, each in a network namespace of its own."""

import multiprocessing
import os
import secrets
import signal
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

from namespaces import Namespaces, shaped_hosts

import torch
from language.contenders import CONTENDERS
from language.gpt import Gpt, Recipe, corpus, held_out_loss
from language.results import Result

PEERS = 8
RECIPE = Recipe()
TEST_EVERY = 100
STEP_SECONDS = 0.1
LINK_BITS = 0.3  # What an uplink carries in one step, per parameter.
ROUND_TRIP = 0.1
LIGHTHOUSE_PORT = 29510


@dataclass(frozen=True)
class Heat:
    contender: str
    options: dict[str, object] = field(default_factory=dict)
    seed: int = 0
    on_link: bool = True  # Otherwise nothing is shaped or padded, and only the loss counts.
    steps: int = RECIPE.steps
    test_every: int = TEST_EVERY
    killed: tuple[int, ...] = ()  # These ranks get SIGKILL halfway.


def bytes_sent() -> int:
    """The bytes that have left this host, with all headers."""
    return int(Path("/proc/self/net/dev").read_text().partition("eth0:")[2].split()[8])


class Track:
    """The processes are forked from one that has the text and the compiled model."""

    def __init__(self, heat: Heat, hosts: Namespaces, folder: Path) -> None:
        self.heat, self.hosts, self.folder = heat, hosts, folder
        self.model = Gpt(RECIPE, heat.seed)
        self.model.compile_for_training()
        self.model(corpus().batch(0, 0, 0)).backward()
        self.parameters = sum(it.numel() for it in self.model.parameters())
        self.context = multiprocessing.get_context("fork")
        self.barrier = self.context.Barrier(PEERS)
        self.environment = {
            "MASTER_ADDR": hosts.addresses[0],
            "MASTER_PORT": "29500",
            "WORLD_SIZE": str(PEERS),
            "GLOO_SOCKET_IFNAME": "eth0",
            "TORCHFT_LIGHTHOUSE": f"http://{hosts.addresses[PEERS]}:{LIGHTHOUSE_PORT}",
            "RUMOR_TOPOLOGY": str(hosts.topology(folder / "topology.yaml", PEERS)),
            "RUMOR_TOKEN": secrets.token_hex(),
        }

    def start(self, host: int) -> BaseProcess:
        process = self.context.Process(target=self.run_on, args=[host])
        process.start()
        self.hosts.callback(process.kill)
        return process

    def run_on(self, host: int) -> None:
        self.hosts.move_to(host)
        with (self.folder / f"{host}.log").open("w") as log:
            os.dup2(log.fileno(), 2)
        if host < PEERS:
            self.train(host)
        else:
            self.serve_lighthouse()

    def serve_lighthouse(self) -> None:
        from torchft.coordination import LighthouseServer

        _server = LighthouseServer(
            f"0.0.0.0:{LIGHTHOUSE_PORT}", PEERS, quorum_tick_ms=10, heartbeat_timeout_ms=60_000
        )
        signal.pause()

    def train(self, rank: int) -> None:
        heat, model = self.heat, self.model
        os.environ.update(self.environment, RANK=str(rank), RUMOR_PEER=f"peer{rank}")
        os.environ["HOST_ADDRESS"] = self.hosts.addresses[rank]
        optimizer = RECIPE.optimizer(list(model.parameters()))
        with CONTENDERS[heat.contender](model, optimizer, **heat.options) as forward:
            self.barrier.wait()
            start, sent = time.monotonic(), bytes_sent()
            for step in range(heat.steps):
                if rank in heat.killed and step == heat.steps // 2:
                    os.kill(os.getpid(), signal.SIGKILL)
                deadline = time.monotonic() + heat.on_link * STEP_SECONDS
                optimizer.zero_grad()
                forward(corpus().batch(heat.seed, rank, step)).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
                time.sleep(max(0, deadline - time.monotonic()))
                optimizer.param_groups[0]["lr"] = RECIPE.rate_at(step)
                optimizer.step()
                if (step + 1) % heat.test_every == 0:
                    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
                    state = weights, time.monotonic() - start, bytes_sent() - sent
                    torch.save(state, self.folder / f"{step + 1}-{rank}.pt")

    def result(self) -> Result:
        losses, seconds = [], []
        for step in range(self.heat.test_every, self.heat.steps + 1, self.heat.test_every):
            states = [torch.load(it) for it in self.folder.glob(f"{step}-*.pt")]
            weights, times, sent = zip(*states, strict=True)
            losses.append(held_out_loss(RECIPE, torch.stack(weights).mean(0)))
            seconds.append(max(times))
        return Result(losses, 8 * sum(sent) / len(sent) / step / self.parameters, seconds)


def run_heat(heat: Heat) -> Result:
    torch.set_num_threads(1)
    # One graph for the whole model, whether or not DDP wraps it.
    torch._dynamo.config.optimize_ddp = False
    with (
        shaped_hosts(PEERS + 1, "", "", heat.on_link * ROUND_TRIP / 2) as hosts,
        tempfile.TemporaryDirectory() as folder,
    ):
        track = Track(heat, hosts, Path(folder))
        rate = f"{LINK_BITS * track.parameters / STEP_SECONDS:.0f}bit"
        for rank in range(PEERS if heat.on_link else 0):
            hosts.throttle(rank, rate, burst="10kb", queue="2s")
        if heat.contender == "torchft":
            track.start(PEERS)
        for rank, peer in enumerate([track.start(rank) for rank in range(PEERS)]):
            peer.join()
            if peer.exitcode != (-signal.SIGKILL if rank in heat.killed else 0):
                log = Path(folder, f"{rank}.log").read_text()[-4000:]
                raise RuntimeError(f"peer{rank} ended with status {peer.exitcode}:\n{log}")
        return track.result()
