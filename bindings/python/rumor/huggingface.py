"""Gossip inside the Hugging Face Trainer.

    from rumor.huggingface import Trainer

    trainer = Trainer(model, args, train_dataset=dataset, gossip={"preset": "wan"})

Import this before you make the `TrainingArguments`, which would otherwise start DDP. To make each
machine one peer with DDP or FSDP inside, call `rumor.torch.machine_group()` before them too, and
add its result to the options as "group".
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
from transformers import TrainingArguments

import torch

from . import _core
from ._frameworks.devices import own_gpu
from ._frameworks.run import GroupOptions, Run, split_group
from ._frameworks.shared_loader import SharedLoader
from ._frameworks.single_process import choose_writer
from ._frameworks.trainer_flow import RunFlow
from ._group.ranks import gather
from .torch import Gossip

__all__ = ["GossipMixin", "Trainer"]

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object


class GossipMixin(_Base):
    """Makes a subclass of the Trainer gossip: `class Mine(GossipMixin, Seq2SeqTrainer)`.

    It takes the Trainer's arguments, and Rumor's options as `gossip`.
    """

    def __init__(self, *args: Any, gossip: GroupOptions | None = None, **kwargs: Any) -> None:
        self._run = Run(*split_group(gossip or {}))
        self._flow = RunFlow(self._run)
        super().__init__(*args, **kwargs)
        self.remove_callback(transformers.DefaultFlowCallback)
        self.callback_handler.callbacks.insert(0, self._flow)

    @property
    def gossip(self) -> Gossip | None:
        """This peer. It is None until `train()` has joined the others."""
        return self._run.gossip

    def create_accelerator_and_postprocess(self) -> None:
        if self._run.group is not None and self.args.world_size != self._run.group_size:
            raise _core.InvalidArgument(
                f"the Trainer works with {self.args.world_size} ranks, but the group has "
                f"{self._run.group_size}. Call rumor.torch.machine_group() before you make the "
                "TrainingArguments, and use its result."
            )
        if self.args.world_size > self._run.group_size:
            raise _core.InvalidArgument(
                "the TrainingArguments have started DDP, which would average the gradients on top "
                "of the gossip. Import rumor.huggingface before you make them. After "
                'machine_group(), give its result as gossip={"group": ...}.'
            )
        if self._run.group is None and self.args.device.type == "cuda" and (gpu := own_gpu()):
            # The Trainer would spread each peer over all the GPUs of the machine.
            self.args._setup_devices, self.args._n_gpu = gpu, 1
            torch.cuda.set_device(gpu)
        self.args.accelerator_config.dispatch_batches = False
        super().create_accelerator_and_postprocess()
        self._choose_writer()

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """With `resume_from_checkpoint=True`, a peer that has no checkpoint starts without one."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = _last_whole_checkpoint(Path(self.args.output_dir))
            if self._run.group is not None:
                resume_from_checkpoint = gather(self._run.group, resume_from_checkpoint)[0]
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        except (_core.Stopped, _core.PeerFailure):
            if self._flow.own_steps > 0 and self.args.save_strategy != "no":
                self._save_checkpoint(self.model, None)
            raise

    def get_train_dataloader(self) -> Any:
        # Accelerate would divide the data among the ranks of a group, and Rumor does that itself.
        if self._run.group is not None:
            self.accelerator.prepare_data_loader = lambda loader, *_, **__: loader
        try:
            prepared = super().get_train_dataloader()
        finally:
            if self._run.group is not None:
                del self.accelerator.prepare_data_loader
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        loader = getattr(prepared, "base_dataloader", prepared)
        self._flow.loader = SharedLoader(loader, self._run, seed)
        return self._flow.loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_stream = self._flow.loader.indices is None
        return itertools.islice(dataloader, num_batches, None) if is_stream else dataloader

    def get_total_train_batch_size(self, args: TrainingArguments) -> int:
        return int(super().get_total_train_batch_size(args)) * self._run.size

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        """The shares decide when an epoch ends, so the Trainer's own counts must never run out."""
        epochs, steps, examples, samples, batch_size, _, max_steps = (
            super().set_initial_training_values(args, dataloader)
        )
        self._flow.plan(epochs, steps, max_steps)
        return sys.maxsize, sys.maxsize, examples, samples, batch_size, sys.maxsize, max_steps

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        if self._flow.is_complete(self.args):
            epoch_iterator = iter(())
        batches, items = super().get_batch_samples(epoch_iterator, *args, **kwargs)
        self.control.should_epoch_stop = not batches
        return batches, items

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        self._flow.loss += loss
        # The Trainer clips next, and under "allreduce" it must clip the mean.
        if self.accelerator.sync_gradients and self.accelerator.scaler is None:
            self._run.started.reduce_gradients()
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self._run.gossip is not None:
            logs.update(self._run.gossip.figures())
        super().log(logs, *args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if self._choose_writer():
            super().save_model(*args, **kwargs)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        gossip, control = self._run.started, self.control
        if control.should_training_stop or control.should_evaluate:
            # A schedule-free optimizer has other weights for evaluation.
            self.optimizer.eval()
            step = self._run.finish() if control.should_training_stop else gossip.lend_average()
            self.state.global_step = (
                min(step, self.args.max_steps) if self.args.max_steps > 0 else step
            )
        if control.should_log:
            # The Trainer divides the loss by the steps since then, which must be this peer's own.
            self._globalstep_last_logged = self.state.global_step - self._flow.take_unlogged_steps()
        try:
            super()._maybe_log_save_evaluate(*args, **kwargs)
        finally:
            gossip.take_back()

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        # The ranks of a group save together, and each has a part in that.
        if self._choose_writer() and (self.args.should_save or self._run.group is not None):
            super()._save_checkpoint(*args, **kwargs)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self._run.finish()
        self._choose_writer()
        self._initial_global_step = self.state.global_step - self._flow.own_steps
        if self.args.load_best_model_at_end:
            self._agree_on_best_checkpoint()
        return super()._finalize_training(*args, **kwargs)

    def _agree_on_best_checkpoint(self) -> None:
        """Also waits for the writer, which may still be saving that checkpoint."""
        gossip = self._run.started
        rows = gossip.gather([self._run.is_writer, self.state.best_global_step or 0])
        step = int(max(rows.values())[1])
        folder = Path(self.args.output_dir, f"checkpoint-{step}")
        self.state.best_model_checkpoint = str(folder) if folder.is_dir() else None
        if step and not folder.is_dir():
            _core.warn(
                gossip.name,
                f"the best checkpoint, {folder}, is not on this machine, so this peer keeps the "
                "last model. With save_on_each_node=True, every machine has the checkpoints.",
            )

    def _choose_writer(self) -> bool:
        """Returns False on the ranks of a group that must not save. Other peers are renumbered."""
        if self._run.group is not None:
            return self._run.is_writer or self.args.save_on_each_node
        choose_writer(self._run, saves_on_each_node=self.args.save_on_each_node)
        return True


class Trainer(GossipMixin, transformers.Trainer):
    """`transformers.Trainer`, whose peers gossip. It takes Rumor's options as `gossip`."""


def _last_whole_checkpoint(folder: Path) -> str | None:
    """The writer may be in the middle of a checkpoint. It writes the Trainer's state last."""
    found = {
        int(step): str(state.parent)
        for state in folder.glob("checkpoint-*/trainer_state.json")
        if (step := state.parent.name.removeprefix("checkpoint-")).isdecimal()
    }
    return found[max(found)] if found else None
