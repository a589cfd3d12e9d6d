"""Fine-tunes distilgpt2 with AdamW, under Rumor or under DDP, on the same batches.

pip install transformers
torchrun --nproc-per-node 2 finetune_gpt2.py
torchrun --nproc-per-node 2 finetune_gpt2.py --ddp

The text is the reference manual that Python carries for help(), unless you give --text.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import rumor.torch
import torch

MODEL = "distilbert/distilgpt2"
LENGTH, BATCH, HELD_OUT = 64, 4, 32


def read_sequences(file: Path | None) -> torch.Tensor:
    text = file.read_text() if file else "\n".join(topics.values())
    # The manual repeats itself, and held-out text must not be trained on.
    text = "\n\n".join(dict.fromkeys(text.split("\n\n")))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"])
    sequences = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    return sequences[torch.randperm(len(sequences), generator=torch.Generator().manual_seed(0))]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--ddp", action="store_true", help="use DistributedDataParallel instead")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--text", type=Path)
    arguments = parser.parse_args()
    sequences = read_sequences(arguments.text)
    held_out, train = sequences[:HELD_OUT], sequences[HELD_OUT:]

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if arguments.ddp:
        dist.init_process_group("gloo")
        forward = torch.nn.parallel.DistributedDataParallel(model)
        rank, size = dist.get_rank(), dist.get_world_size()
    else:
        gossip = rumor.torch.Gossip(model, optimizer)
        forward, rank, size = model, gossip.rank, gossip.size

    def report(when: str) -> None:
        if rank == 0:
            with torch.no_grad():
                loss = model.eval()(held_out, labels=held_out).loss
            print(f"held-out loss {when}: {loss:.3f}", flush=True)

    report("before")
    model.train()
    torch.manual_seed(rank)
    for step in range(arguments.steps):
        batch = train[((step * size + rank) * BATCH + torch.arange(BATCH)) % len(train)]
        loss = forward(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and step % 10 == 9:
            print(f"step {step + 1}: loss {loss.item():.3f}", flush=True)

    if arguments.ddp:
        dist.destroy_process_group()
    else:
        gossip.average()
    report("after")


if __name__ == "__main__":
    main()
