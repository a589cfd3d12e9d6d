"""Follows docs/tutorials/trainer.md."""

import os
import re
import site

import pytest
import safetensors.torch

from docs.tutorial import Tutorial
from harness import ROOT


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The variables of a shell that has activated the page's virtual environment."""
    clone = tmp_path_factory.mktemp("clone")
    page = Tutorial("trainer")
    # pip finds Hugging Face's packages in the venv of these tests, and so downloads nothing. That
    # venv has no PyTorch, which only `./dev venv` provides.
    ours = site.getsitepackages()[0]
    lend = f'echo "{ours}" > "$(echo "$VIRTUAL_ENV"/lib/python3*/site-packages)/tests.pth"'
    page.replace("pip install '", f"{lend}\npip install --no-index '")
    page.replace("./dev venv", f"{ROOT}/dev venv")
    page.run("dev venv", clone)
    return {"PATH": f"{clone}/.dev/trainer/bin:{os.environ['PATH']}"}


def assert_all_learned_one_model(output, names, least_gain):
    lines = re.findall(r"(\w+): held-out loss (\S+) before, (\S+) after", output)
    assert sorted(it[0] for it in lines) == names, output
    [(before, after)] = {it[1:] for it in lines}
    assert float(after) < float(before) - least_gain


def test_two_local_peers_train_an_adapter_that_loads_without_rumor(tmp_path, venv):
    page = Tutorial("trainer")
    page.replace("max_steps=30", "max_steps=8")
    page.replace("logging_steps=10", "logging_steps=4")
    page.write_files(tmp_path)
    output = page.run("rumor launch", tmp_path, **venv)
    page.assert_shows("held-out loss", output)
    assert_all_learned_one_model(output, ["peer0", "peer1"], least_gain=0.1)
    adapter = safetensors.torch.load_file(tmp_path / "runs/adapter/adapter_model.safetensors")
    # LoRA's B matrices start at zero.
    assert {bool(it.any()) for name, it in adapter.items() if "lora_B" in name} == {True}
    generated = page.run("python generate.py", tmp_path, **venv, PYTHONPATH="")
    assert re.search(r"A class definition\s*\S", generated)


def test_three_machines_train_one_adapter_and_the_first_saves_it(tmp_path, processes, venv):
    addresses = [processes.address() for _ in range(3)]
    Tutorial("trainer").run("token_hex", tmp_path, HOME=tmp_path)
    token = tmp_path / ".rumor-token"
    peers = {}
    for name in "abc":
        page = Tutorial("trainer")
        for number, address in enumerate(addresses, 1):
            page.replace(f"node{number}:7400", address)
        page.replace("max_steps=30", "max_steps=4")
        page.replace("RUMOR_PEER=a", f"RUMOR_PEER={name}")
        # HOME stays as it is, because the downloaded model is there.
        page.replace("~/.rumor-token", token)
        page.write_files(tmp_path / name)
        log = tmp_path / f"{name}.log"
        peers[log] = page.start(processes, "RUMOR_PEER", tmp_path / name, log, **venv)
    for log, peer in peers.items():
        assert peer.wait(300) == 0, log.read_text()
    output = "".join(log.read_text() for log in peers)
    assert_all_learned_one_model(output, ["a", "b", "c"], least_gain=0.05)
    saved = tmp_path.glob("*/runs/adapter/adapter_model.safetensors")
    assert [it.relative_to(tmp_path).parts[0] for it in saved] == ["a"]
