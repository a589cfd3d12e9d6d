import math

import toy
from accelerate.tracking import GeneralTracker
from torch.utils.data import DataLoader

import torch
from rumor.accelerate import Accelerator


class Printer(GeneralTracker):
    name, requires_logging_directory, tracker = "printer", False, None

    def log(self, values, step=None):
        print(values, flush=True)


accelerator = Accelerator(
    mixed_precision="bf16",
    gradient_accumulation_steps=toy.ACCUMULATION,
    log_with=Printer(),
    gossip=toy.SETTINGS["gossip"],
)
accelerator.init_trackers("toy")
model = toy.make_model()
train, test = DataLoader(toy.TRAIN, toy.BATCH, **toy.SETTINGS["loader"]), DataLoader(toy.TEST, 16)
optimizer = torch.optim.AdamW(model.parameters(), 0.03)
steps = toy.SETTINGS["epochs"] * math.ceil(len(train) / toy.ACCUMULATION)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
model, optimizer, train, test, scheduler = accelerator.prepare(
    model, optimizer, train, test, scheduler
)

saved = [int(it.parent.name) for it in toy.OUT.glob("saved/*/rumor.json")]
if saved:
    accelerator.load_state(toy.OUT / f"saved/{max(saved)}")
for epoch in range(max(saved, default=0), toy.SETTINGS["epochs"]):
    model.train()
    for batch in train:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            accelerator.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        for batch in test:
            accelerator.log({"eval_loss": model(**batch)["loss"].item()})
    if epoch + 1 not in saved:
        accelerator.save_state(toy.OUT / f"saved/{epoch + 1}")
accelerator.save_model(model, toy.OUT / "saved")
accelerator.end_training()
toy.finish(model, None, scheduler.get_last_lr()[0])
