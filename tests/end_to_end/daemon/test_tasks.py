"""Language models and regression in rumord."""

import gzip
import json
import math

import numpy as np
import pytest
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file

import torch
from harness import events_of, launch, refusal, run

CONTEXT = 16


def make_text(pairs, seed):
    """Each random letter is followed by its capital, so the best loss is log(4) / 2."""
    letters = np.random.default_rng(seed).choice(list("abcd"), pairs)
    return "".join(it + it.upper() for it in letters).encode()


@pytest.fixture
def text_job(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/train.txt").write_bytes(make_text(20_000, 0))
    (tmp_path / "text/test.txt").write_bytes(make_text(1_000, 1))
    path = tmp_path / "job.yaml"
    path.write_text(
        f"model: {{kind: gpt, context: {CONTEXT}, width: 16, layers: 1, heads: 2}}\n"
        "data: {path: text}\n"
        "optimizer: {kind: adamw, lr: 0.01, schedule: cosine}\n"
        "batch_size: 8\n"
        "steps: 200\n"
        "gossip: {algorithm: pairwise, codec: minmax4, interval: 4}\n"
    )
    return path


def gpt_loss(weights, heads, windows):
    def layer(name, x):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if "norm" in name:
            return F.layer_norm(x, weight.shape, weight, bias)
        return x @ weight.T + bias

    x = weights["tokens.weight"][windows[:, :-1]] + weights["positions.weight"]
    parts = layer("block1.qkv", layer("block1.norm1", x)).chunk(3, -1)
    q, k, v = (it.unflatten(-1, (heads, -1)).transpose(1, 2) for it in parts)
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + torch.full((CONTEXT, CONTEXT), -math.inf).triu(1)
    x = x + layer("block1.out", (scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
    x = x + layer("block1.down", F.gelu(layer("block1.up", layer("block1.norm2", x))))
    return F.cross_entropy(layer("head", layer("norm", x)).mT, windows[:, 1:]).item()


def test_a_gpt_learns_a_text_down_to_its_entropy_and_pytorch_gets_the_same_loss(text_job, tmp_path):
    out = tmp_path / "out"
    summary = launch(text_job, out, peers=3, test_every=100)
    assert summary["task"] == "language"
    assert summary["test_loss"] == pytest.approx(math.log(4) / 2, abs=0.03)
    assert summary["test_accuracy"] == pytest.approx(62.5, abs=3)
    assert [it["step"] for it in events_of(out, "peer1") if "test_loss" in it] == [100]

    windows = torch.tensor(list(make_text(1_000, 1))).unfold(0, CONTEXT + 1, CONTEXT)
    heads = int(safe_open(out / "model.safetensors", "pt").metadata()["heads"])
    loss = gpt_loss(load_file(out / "model.safetensors"), heads, windows)
    assert summary["test_loss"] == pytest.approx(loss, rel=1e-4)
    run("rumor", "report", out, cwd=tmp_path)
    assert f"<th>test loss</th><td>{loss:.4g}<" in (tmp_path / "report.html").read_text()


def test_one_file_its_pieces_and_its_gzip_give_the_same_model(text_job, tmp_path):
    text = make_text(2_000, 0)
    (tmp_path / "whole.md").write_bytes(text)
    (pieces := tmp_path / "pieces").mkdir()
    (pieces / "B.TXT").write_bytes(text[1001:])
    (pieces / "a.txt.gz").write_bytes(gzip.compress(text[:1001]))
    (pieces / "._a.txt").write_bytes(b"left by macOS")
    models = set()
    for path in ["whole.md", "pieces"]:
        launch(text_job, tmp_path / "out", peers=1, steps=5, data__path=path)
        models.add((tmp_path / "out/model.safetensors").read_bytes())
    assert len(models) == 1
    # Of the 249 samples, every 50th is held out.
    assert events_of(tmp_path / "out", "peer0", "start")[-1]["samples"] == 244


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("model.context=5000", "too little text to test on"),
        ("model.heads=3", "a multiple of the 3 heads"),
        ("data.path=.", "has no .txt file"),
        ("data.split={dirichlet: 1}", "split"),
        ("model=mlp", "For text, use the model gpt"),
    ],
)
def test_a_language_job_that_cannot_work_is_named(text_job, tmp_path, setting, cause):
    assert cause in refusal("rumord", "--set", setting, text_job, cwd=tmp_path)


def write_points(folder, targets_of):
    folder.mkdir()
    for part, count in [("train", 600), ("test", 100)]:
        points = np.random.default_rng(count).normal(size=(count, 3))
        np.save(folder / f"{part}_x.npy", points)
        np.save(folder / f"{part}_y.npy", targets_of(points))
    return folder


def test_float_targets_are_learned_in_their_own_units(job, tmp_path):
    def targets_of(points):
        return points @ np.array([[100, 0], [0, 0.01], [50, 0]]) + [1e6, -3]

    points, out = write_points(tmp_path / "points", targets_of), tmp_path / "out"
    summary = launch(job, out, model__hidden=[], data__path=points, steps=200)
    assert (summary["task"], summary["test_accuracy"]) == ("regression", None)
    assert summary["test_loss"] < 1e-4

    metadata = safe_open(out / "model.safetensors", "pt").metadata()
    scaling = {key: np.array(json.loads(metadata[key])) for key in metadata if "put_" in key}
    weights = {key: it.numpy() for key, it in load_file(out / "model.safetensors").items()}
    inputs = (np.load(points / "test_x.npy") - scaling["input_offset"]) / scaling["input_scale"]
    outputs = inputs @ weights["fc1.weight"].T + weights["fc1.bias"]
    errors = outputs * scaling["output_scale"] + scaling["output_offset"]
    errors -= np.load(points / "test_y.npy")
    assert (np.abs(errors).max(0) < [1, 1e-4]).all()
    run("rumor", "report", out, cwd=tmp_path)
    assert "not finished" not in (tmp_path / "report.html").read_text()


def test_targets_that_are_mostly_whole_numbers_need_the_task_to_be_named(job, tmp_path):
    def targets_of(points):
        return (points[:, 0] > 0) + 0.5 * (points[:, 1] > 2)

    points = write_points(tmp_path / "points", targets_of)
    cause = refusal("rumord", "--set", f"data.path={points}", job, cwd=tmp_path)
    assert "set data.task to regression" in cause
    summary = launch(job, tmp_path / "out", data__path=points, data__task="regression", steps=100)
    assert summary["test_loss"] < 0.4
