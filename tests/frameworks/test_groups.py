"""The Trainer and Lightning on two machines of two ranks each, with DDP inside a machine."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from frameworks.scripts import SAMPLES, records_of
from harness import Processes

RANKS = [f"peer{rank}-{rank % 2}" for rank in range(4)]


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_each_machine_is_one_peer_and_all_ranks_end_with_one_model(tmp_path, framework):
    settings = {"has_groups": True, "epochs": 3}
    if framework == "lightning":
        settings["arguments"] = {"accelerator": "cpu", "devices": 2}
    script = [Path(__file__).with_name(f"with_{framework}.py"), tmp_path, json.dumps(settings)]
    with Processes() as processes:
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes",
            2,
            "--nproc-per-node",
            2,
        ]
        torchrun += ["--master-port", processes.port().getsockname()[1]]
        machines = [processes.start(*torchrun, "--node-rank", it, *script) for it in range(2)]
        output = "".join("".join(it.communicate(timeout=400)) for it in machines)
        assert [it.returncode for it in machines] == [0, 0], output
    assert "] warning" not in output

    finals = [records_of(tmp_path, it, "final")[-1] for it in RANKS]
    assert len({(it["final"], it["step"]) for it in finals}) == 1, finals
    assert all(it["rate"] < 0.004 for it in finals), finals
    batches = [records_of(tmp_path, it, "indices") for it in RANKS]
    assert batches[0][-1]["loss"] < batches[0][0]["loss"] / 2
    losses = [[it["loss"] for it in own] for own in batches]
    assert losses[0] == losses[1] != losses[2] == losses[3]
    counts = Counter(index for own in batches for it in own for index in it["indices"])
    # One machine's share of an epoch is odd, so it uses one sample twice.
    assert (len(counts), min(counts.values()), counts.total()) == (SAMPLES, 3, 3 * (SAMPLES + 1))
    saved = "adapter_model.safetensors" if framework == "trainer" else "last.ckpt"
    assert (tmp_path / "saved" / saved).exists()
