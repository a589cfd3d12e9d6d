import toy
from transformers import TrainingArguments

from rumor.huggingface import Trainer

settings = {
    "num_train_epochs": toy.SETTINGS["epochs"],
    "per_device_train_batch_size": toy.BATCH,
    "per_device_eval_batch_size": 16,
    "gradient_accumulation_steps": toy.ACCUMULATION,
    "learning_rate": 0.03,
    "bf16": True,
    "use_cpu": True,
    "eval_strategy": "epoch",
    "save_strategy": "epoch",
    "save_total_limit": 3,
    "logging_steps": 4,
    "label_names": ["labels"],
    "remove_unused_columns": False,
    "disable_tqdm": True,
}
arguments = TrainingArguments(toy.OUT / "saved", **settings | toy.SETTINGS.get("arguments", {}))
trainer = Trainer(
    toy.make_model(),
    arguments,
    train_dataset=toy.TRAIN,
    eval_dataset=toy.TEST,
    gossip=toy.SETTINGS["gossip"],
)
trainer.train(resume_from_checkpoint=True)
trainer.save_model()
toy.finish(trainer.model, trainer.state.global_step, trainer.lr_scheduler.get_last_lr()[0])
