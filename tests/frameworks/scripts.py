"""Runs the scripts of this folder on three real processes, and checks what they have recorded."""

import hashlib
import json
import os
import sys
from pathlib import Path

import safetensors.torch

import torch
from harness import Processes, run

FRAMEWORKS = ["trainer", "accelerate", "lightning"]
PEERS = ["peer0", "peer1", "peer2"]
SAMPLES, STEPS_PER_EPOCH = 193, 9


def records_of(out, peer, key):
    lines = (out / f"{peer}.records").read_text().splitlines()
    return [it for it in map(json.loads, lines) if key in it]


class Outcome:
    def __init__(self, framework, out, launcher="launch", **settings):
        self.framework, self.out = framework, out
        script = [Path(__file__).with_name(f"with_{framework}.py"), out, json.dumps(settings)]
        variables = {**os.environ, "OMP_NUM_THREADS": "1"}
        with Processes() as processes:
            if launcher == "file":
                self.output = self._run_from_file(processes, script)
                return
            port = processes.port().getsockname()[1]
            command = {
                "launch": ["rumor", "launch", "-n", 3, "--restart", "--out", out / "run", "--"],
                "torchrun": [sys.executable, "-m", "torch.distributed.run", "--master-port", port],
            }[launcher] + ([sys.executable] if launcher == "launch" else ["--nproc-per-node", 3])
            result = run(*command, *script, env=variables, timeout=400)
            self.output = result.stdout + result.stderr

    def _run_from_file(self, processes, script):
        topology = str(processes.topology(self.out / "topology.yaml", PEERS))
        peers = [
            processes.start(
                sys.executable, *script, env={"RUMOR_TOPOLOGY": topology, "RUMOR_PEER": name}
            )
            for name in PEERS
        ]
        output = "".join("".join(it.communicate(timeout=400)) for it in peers)
        assert [it.returncode for it in peers] == [0] * 3, output
        return output

    def records(self, peer, key):
        return records_of(self.out, peer, key)

    def counts(self):
        """How often each sample was trained on."""
        batches = [it["indices"] for peer in PEERS for it in self.records(peer, "indices")]
        return torch.bincount(torch.tensor(sum(batches, [])), minlength=SAMPLES).tolist()  # noqa: RUF017

    def assert_one_trained_model(self):
        finals = [self.records(peer, "final")[-1] for peer in PEERS]
        assert len({(it["final"], it["step"]) for it in finals}) == 1, finals
        assert not any(it["has_ddp"] for it in finals)
        assert all(it["rate"] < 0.004 for it in finals), finals
        losses = [it["loss"] for it in self.records("peer0", "loss")]
        assert losses[-1] < losses[0] / 2
        return finals[0]

    def assert_saved(self, final):
        """The framework's usual file holds the final model."""
        if self.framework == "trainer":
            adapter = safetensors.torch.load_file(self.out / "saved/adapter_model.safetensors")
            last = max(self.out.glob("saved/checkpoint-*"), key=lambda it: int(it.name[11:]))
            in_checkpoint = safetensors.torch.load_file(last / "adapter_model.safetensors")
            assert all(torch.equal(it, in_checkpoint[name]) for name, it in adapter.items())
            assert self.records("peer0", "evaluated")[-1]["evaluated"] == final["final"]
            return
        if self.framework == "lightning":
            tensors = torch.load(self.out / "saved/last.ckpt")["state_dict"].values()
        else:
            state = safetensors.torch.load_file(self.out / "saved/model.safetensors")
            parts = ["base_layer.weight", "base_layer.bias"]
            parts += ["lora_A.default.weight", "lora_B.default.weight"]
            tensors = [
                state[f"base_model.model.{layer}.{part}"]
                for layer in ("hidden", "out")
                for part in parts
            ]
        values = b"".join(it.numpy().tobytes() for it in tensors)
        assert hashlib.sha256(values).hexdigest() == final["final"]

    def logged(self):
        """The lines in which the framework's logger has shown Rumor's figures."""
        if self.framework != "lightning":
            return [it for it in self.output.splitlines() if "rumor/peers" in it]
        [file] = self.out.glob("lightning_logs/*/metrics.csv")
        head, *rows = (it.split(",") for it in file.read_text().splitlines())
        return [it for it in rows if it[head.index("rumor/peers")]]

    def assert_clean_run_of_two_epochs(self):
        assert self.counts() == [2] * SAMPLES
        final = self.assert_one_trained_model()
        assert final["step"] in (None, 2 * STEPS_PER_EPOCH, 2 * STEPS_PER_EPOCH - 1)
        self.assert_saved(final)
        evaluated = [[it["evaluated"] for it in self.records(peer, "evaluated")] for peer in PEERS]
        assert evaluated == [evaluated[0]] * 3
        assert len(evaluated[0]) == 2
        assert len(self.logged()) == (2 if self.framework == "accelerate" else 4)
        assert "] warning" not in self.output

    def assert_victim_did_no_harm(self, victim):
        reborn = [it for it in self.records(victim, "loss") if it["is_reborn"]]
        back = reborn[0]["time"]
        assert len(reborn) > 20
        others = [self.records(peer, "loss") for peer in PEERS if peer != victim]
        before = max(max([it["loss"] for it in one if it["time"] < back][-10:]) for one in others)
        # The steps' noise reaches 2.5% of the first loss. An untrained peer that was mixed in
        # would move the others a third of the way back, and so add about a ninth.
        limit = before + 0.04 * others[0][0]["loss"]
        for records in (reborn, *others):
            after = [it["loss"] for it in records if it["time"] >= back][:20]
            assert max(after) < limit, (before, after)
        self.assert_saved(self.assert_one_trained_model())
