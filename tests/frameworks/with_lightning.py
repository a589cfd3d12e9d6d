import lightning
import toy
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

import torch
from rumor.lightning import RumorStrategy


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = toy.make_model()

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def validation_step(self, batch):
        self.log("eval_loss", self.net(**batch)["loss"], batch_size=16)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.03)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


trainer = lightning.Trainer(
    max_epochs=toy.SETTINGS["epochs"],
    accumulate_grad_batches=toy.ACCUMULATION,
    gradient_clip_val=1,
    precision="bf16-mixed",
    logger=CSVLogger(toy.OUT),
    log_every_n_steps=4,
    callbacks=[ModelCheckpoint(toy.OUT / "saved", save_last=True)],
    num_sanity_val_steps=0,
    enable_progress_bar=False,
    strategy=RumorStrategy(**toy.SETTINGS["gossip"]),
    **toy.SETTINGS.get("arguments", {}),
)
model, last = Module(), toy.OUT / "saved/last.ckpt"
train, test = DataLoader(toy.TRAIN, toy.BATCH, **toy.SETTINGS["loader"]), DataLoader(toy.TEST, 16)
trainer.fit(model, train, test, ckpt_path=last if last.exists() else None)
toy.finish(model.net, trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"])
