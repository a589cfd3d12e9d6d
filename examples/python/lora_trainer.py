"""Fine-tunes distilgpt2 with LoRA through the Hugging Face Trainer, under Rumor or under DDP.

pip install transformers accelerate peft
rumor launch -n 3 -- python lora_trainer.py
torchrun --nproc-per-node 3 lora_trainer.py --ddp

It uses a GPU where there is one. The text is the reference manual that Python carries for help(),
unless you give --text.
"""

import argparse
from pathlib import Path

import peft
import transformers
from finetune_gpt2 import HELD_OUT, MODEL, read_sequences

import torch


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--ddp", action="store_true", help="use DistributedDataParallel instead")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--out", default="runs/lora")
    options = parser.parse_args()
    if options.ddp:
        make_trainer, gossip = transformers.Trainer, {}
    else:
        from rumor.huggingface import Trainer

        make_trainer, gossip = Trainer, {"gossip": {"preset": "wan"}}

    samples = [{"input_ids": it, "labels": it} for it in read_sequences(options.text)]
    transformers.set_seed(0)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True
    )
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(MODEL), lora)
    arguments = transformers.TrainingArguments(
        options.out,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=options.lr,
        warmup_steps=10,
        logging_steps=20,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
    )
    trainer = make_trainer(
        model,
        arguments,
        train_dataset=samples[HELD_OUT:],
        eval_dataset=samples[:HELD_OUT],
        **gossip,
    )
    seconds = trainer.train().metrics["train_runtime"]
    trainer.save_model()
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"held-out loss {loss:.3f} after {seconds:.0f} s of training", flush=True)


if __name__ == "__main__":
    main()
