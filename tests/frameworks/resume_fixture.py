"""One peer resumes from the place in ../fixtures/frameworks-v1: step 7, halfway through epoch 1."""

import json
import shutil
import sys
from pathlib import Path

import lightning
from torch.utils.data import DataLoader

import torch
from rumor.accelerate import Accelerator
from rumor.lightning import RumorStrategy

OUT = Path(sys.argv[1])
FIXTURE = Path(__file__).parents[1] / "fixtures/frameworks-v1/rumor.json"
LOADER = DataLoader(torch.arange(10.0)[:, None])


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.seen.append(batch.item())
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(epochs, checkpoint=None):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=epochs, strategy=RumorStrategy(), **quiet)
    trainer.fit(Module(), LOADER, ckpt_path=checkpoint)
    return trainer


fit(1).save_checkpoint(path := OUT / "one.ckpt")
place = json.loads(FIXTURE.read_text())
torch.save(torch.load(path) | {"global_step": place.pop("step"), "rumor": place}, path)
trainer = fit(2, path)
assert (trainer.lightning_module.seen, trainer.global_step) == ([5, 6, 7, 8, 9], 12)

accelerator, model = Accelerator(), Module()
model, _, loader = accelerator.prepare(model, model.configure_optimizers(), LOADER)
accelerator.save_state(OUT)
shutil.copy(FIXTURE, OUT)
accelerator.load_state(OUT)
assert [it.item() for it in loader] == [5, 6, 7, 8, 9]
assert accelerator.gossip.stats()["progress"] == 7
