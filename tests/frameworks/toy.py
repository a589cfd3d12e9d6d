"""A small regression with LoRA, which records what each peer trains on. All scripts share it.

Each script takes a folder, and options as JSON. It is a stock script of its framework, but for the
lines that name Rumor.
"""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import peft

import rumor.torch
import torch
from torch import nn

OUT = Path(sys.argv[1])
SETTINGS = {"epochs": 2, "gossip": {}, "victim": None, "slow": None, "loader": {"shuffle": True}}
SETTINGS |= json.loads(sys.argv[2])
PEER = os.environ.get("RUMOR_PEER") or f"peer{os.environ['RANK']}"
if SETTINGS.get("has_groups"):
    SETTINGS["gossip"]["group"] = rumor.torch.machine_group()
    PEER += f"-{os.environ['LOCAL_RANK']}"
# No batch size or number of peers divides this.
SAMPLES, BATCH, ACCUMULATION = 193, 4, 2
STEP_OF_DEATH = 30

_generator = torch.Generator().manual_seed(0)
_TRUE = torch.randn(8, 1, generator=_generator) / 2


def make_samples(count):
    inputs = torch.randn(count, 8, generator=_generator)
    return [{"index": i, "x": x, "labels": x @ _TRUE} for i, x in enumerate(inputs)]


TRAIN, TEST = make_samples(SAMPLES), make_samples(16)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


if SETTINGS.get("is_stream"):
    TRAIN = Stream(TRAIN)
_TEST_BATCH = torch.utils.data.default_collate(TEST)


def record(**fields):
    with (OUT / f"{PEER}.records").open("a") as file:
        file.write(json.dumps({"time": time.time(), **fields}) + "\n")


def digest(model):
    values = (it.detach().float().numpy().tobytes() for it in model.state_dict().values())
    return hashlib.sha256(b"".join(values)).hexdigest()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(8, 16), nn.Linear(16, 1)
        self.batches = 0
        self.is_reborn = SETTINGS["victim"] == PEER and (OUT / "died").exists()

    def loss_of(self, x, labels):
        return nn.functional.mse_loss(self.out(self.hidden(x)).float(), labels)

    def forward(self, index, x, labels):
        if not self.training:
            record(evaluated=digest(self))
        else:
            with torch.no_grad():
                loss = self.loss_of(_TEST_BATCH["x"], _TEST_BATCH["labels"]).item()
            record(indices=index.tolist(), loss=loss, is_reborn=self.is_reborn)
            self.play_fault()
        return {"loss": self.loss_of(x, labels)}

    def play_fault(self):
        self.batches += 1
        if self.is_reborn:
            (OUT / "back").touch()
        elif SETTINGS["victim"] == PEER and self.batches == STEP_OF_DEATH * ACCUMULATION:
            (OUT / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if (OUT / "died").exists() and not (OUT / "back").exists():
            time.sleep(0.25)
        if SETTINGS["slow"]:
            time.sleep(0.06 if SETTINGS["slow"] == PEER else 0.015)


def make_model():
    lora = peft.LoraConfig(r=4, lora_alpha=16, target_modules=["hidden", "out"])
    # The Trainer's checkpoints hold only the adapter, so the base must be the same on each launch.
    with torch.random.fork_rng():
        torch.manual_seed(0)
        base = Net()
    return peft.get_peft_model(base, lora)


def finish(model, step, rate):
    record(final=digest(model), step=step, rate=rate, has_ddp=torch.distributed.is_initialized())
