"""One rank of a group, or a plain peer. It takes a folder, and settings as JSON."""

import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

import rumor
import rumor.torch
import torch
from torch import nn

OUT = Path(sys.argv[1])
SETTINGS = json.loads(sys.argv[2])
ROWS = 12  # In a peer's batch.
TRUE = torch.randn(64, 4, generator=torch.Generator().manual_seed(0)) / 8


def make_model(seed):
    torch.manual_seed(seed)
    layers = [nn.Linear(64, 250), nn.Tanh(), nn.Linear(250, 250), nn.Tanh(), nn.Linear(250, 4)]
    model = nn.Sequential(*layers)
    model[0].bias.requires_grad = False
    model.register_buffer("marks", torch.full((3,), float(seed)))
    return model


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach().clone()


class Rank:
    def __init__(self, wrapper, group, options):
        self.wrapper, self.group = wrapper, group
        self.index, self.ranks = (group.rank(), group.size()) if group else (0, 1)
        # Only the first peer's starting weights may count.
        self.module = self.model = make_model(0 if is_first_peer(self.ranks) else 1)
        if wrapper == "ddp":
            # By default DDP reorders its buckets after one step, so a resumed run has other bits.
            self.model = nn.parallel.DistributedDataParallel(
                self.module, process_group=group, find_unused_parameters=True
            )
        if wrapper == "fsdp2":
            for part in (self.module[2], self.module):
                fully_shard(part, mesh=DeviceMesh.from_group(group, "cpu"))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.5)
        self.gossip = rumor.torch.Gossip(self.model, self.optimizer, group=group, **options)

    def step(self):
        seed = 1000 * self.gossip.rank + self.gossip.stats()["progress"]
        batch = torch.randn(ROWS, 64, generator=torch.Generator().manual_seed(seed))
        inputs = batch[self.index :: self.ranks]
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.model(inputs), inputs @ TRUE)
        loss.backward()
        self.optimizer.step()
        self.gossip.report_loss(loss)

    def state(self):
        return {name: whole(it) for name, it in self.module.state_dict().items()}

    @torch.no_grad()
    def loss(self):
        inputs = torch.randn(256, 64, generator=torch.Generator().manual_seed(7))
        return nn.functional.mse_loss(self.module(inputs), inputs @ TRUE).item()

    def save(self, case, **results):
        results |= {"stats": self.gossip.stats(), "size": self.gossip.size}
        torch.save(results, OUT / f"{case}-{self.gossip.rank}-{self.index}.pt")


def is_first_peer(ranks):
    name = os.environ.get("RUMOR_PEER")
    return name == "peer0" if name else int(os.environ["RANK"]) < ranks


def train(case, wrapper, group, options):
    rank = Rank(wrapper, group, options)
    gossip, states = rank.gossip, []
    for _ in range(30):
        rank.step()
        states.append(rank.state())
    loss = rank.loss()
    preview = {
        name.removeprefix("module."): whole(it) for name, it in gossip.averaged_state_dict().items()
    }
    mean = gossip.mean(3 * gossip.rank + rank.index)
    sampler = gossip.sampler(100)
    samples = [list(sampler), len(sampler), sampler.epoch]
    gossip.average()
    rank.save(
        case,
        states=states,
        preview=preview,
        final=rank.state(),
        loss=loss,
        mean=mean,
        samples=samples,
    )
    gossip.close()


def recover(case, wrapper, group, options):
    """A checkpoint, NaN on one rank, a layer that is unfrozen, and a stop by one rank."""
    rank = Rank(wrapper, group, options)
    gossip = rank.gossip
    for _ in range(5):
        rank.step()
    saved = io.BytesIO()
    torch.save(gossip.state_dict(), saved)
    for _ in range(5):
        rank.step()
    uninterrupted = rank.state()
    gossip.close()

    rank = Rank(wrapper, group, options)
    gossip = rank.gossip
    saved.seek(0)
    gossip.load_state_dict(torch.load(saved, weights_only=False))
    for _ in range(5):
        rank.step()
    resumed = rank.state()

    if gossip.rank == 1 and rank.index == 2:
        weight = rank.module[2].weight
        getattr(weight, "_local_tensor", weight).data[-1, -1] = torch.nan
    gossip.step()
    # NaN is found in a block's turn, and a group rolls back in the step after that.
    for _ in range(3):
        rank.step()
    repaired = rank.state()

    if wrapper == "ddp":
        rank.module[0].extra = nn.Linear(3, 3)
        nn.init.constant_(rank.module[0].extra.weight, gossip.rank)
        nn.init.zeros_(rank.module[0].extra.bias)
        gossip.step()
    grown = rank.state()

    if gossip.rank == 0 and rank.index == 1:
        gossip.stop()
    try:
        while True:
            rank.step()
    except rumor.Stopped:
        size = len(gossip.state_dict()["peer"])
    rank.save(
        case,
        uninterrupted=uninterrupted,
        resumed=resumed,
        repaired=repaired,
        grown=grown,
        stopped=rank.state(),
        checkpoint_bytes=size,
    )


def refusals(case, wrapper, group, options):
    def message_of(action):
        try:
            action()
        except (rumor.Error, TypeError) as error:
            return str(error)
        return "nothing was raised"

    def make(model, **more):
        return lambda: rumor.torch.Gossip(model, **more)

    def step_alone():
        gossip = rumor.torch.Gossip(make_model(0), group=group)
        gossip.step() if group.rank() else gossip.average()

    forgetful = Rank(None, group, {})
    forgetful.step()
    forgetful.gossip.close()

    sharded = fully_shard(make_model(0), mesh=DeviceMesh.from_group(group, "cpu"))
    ddp = nn.parallel.DistributedDataParallel(make_model(0), process_group=group)
    actions = {
        "ddp": make(ddp),
        "fsdp2": make(sharded),
        "not a group": make(ddp, group=3),
        "allreduce": make(ddp, group=group, algorithm="allreduce"),
        "models": make(nn.Linear(2, 2 + group.rank()), group=group),
        "options": make(ddp, group=group, interval=1 + group.rank()),
        "calls": step_alone,
    }
    messages = {name: message_of(action) for name, action in actions.items()}
    (OUT / f"{case}-{group.rank()}.json").write_text(json.dumps(messages))


def outlive(case, wrapper, group, options):
    """One rank of peer2 is killed. The others train until that group is back."""
    rank = Rank(wrapper, group, options)
    gossip, history = rank.gossip, []
    is_reborn = gossip.name == "peer2" and (OUT / "died").exists()
    first_loss, steps_together = rank.loss(), 0
    while steps_together < 30:
        rank.step()
        progress = gossip.stats()["progress"]
        history.append((progress, len(gossip.members)))
        if gossip.name == "peer2" and not is_reborn and progress >= 40 and rank.index == 1:
            (OUT / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        has_lost_one = is_reborn or min(members for _, members in history) < 3
        steps_together += has_lost_one and len(gossip.members) == 3
        time.sleep(0.02 if len(gossip.members) == 3 else 0.2)
    gossip.average()
    rank.save(case, history=history, first_loss=first_loss, loss=rank.loss(), final=rank.state())


def make_group(kind):
    if kind == "machine":
        return rumor.torch.machine_group()
    if kind == "subgroup":
        dist.init_process_group("gloo")
        return dist.new_subgroups(3)[0]
    return None


own_group = make_group(SETTINGS.get("group"))
for name, (function, model_wrapper, gossip_options) in SETTINGS["cases"].items():
    globals()[function](name, model_wrapper, own_group, gossip_options)
if own_group is not None:
    dist.barrier(own_group)
    dist.destroy_process_group()
