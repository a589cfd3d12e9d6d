import json
import os
import re
import shutil
import warnings

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file

import torch
from harness import ROOT, events_of, launch, make_images, refusal, run, run_in_terminal, write_idx

FIXTURE = ROOT / "tests/fixtures/results-v1"


def train_alone(job, data, out):
    run("rumord", "--fresh", "--out", out, "--set", f"data.path={data}", job)
    return load_file(out / "model.safetensors")


def write_npy(folder, convert=lambda images: images, label_type=np.int64):
    folder.mkdir()
    for part, count in [("train", 300), ("test", 90)]:
        images, labels = make_images(count, count)
        np.save(folder / f"{part}_x.npy", convert(images))
        np.save(folder / f"{part}_y.npy", labels.astype(label_type))
    return folder


def write_cifar(folder, names=("data_batch_1", "test_batch"), label_bytes=1):
    folder.mkdir()
    for name, count in zip(names, [300, 90], strict=True):
        images, labels = make_images(count, count, side=32)
        colour = np.stack([images, images // 2, 255 - images], axis=1).reshape(count, -1)
        coarse = np.full((count, label_bytes - 1), 9, np.uint8)
        (folder / f"{name}.bin").write_bytes(np.hstack([coarse, labels[:, None], colour]).tobytes())
    return folder


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_every_way_to_store_the_same_data_gives_the_same_model(tmp_path, job):
    expected = train_alone(job, tmp_path / "bars", tmp_path / "out")
    for folder in [
        write_idx(tmp_path / "zipped", zipped=True),
        write_npy(tmp_path / "bytes"),
        write_npy(tmp_path / "columns", np.asfortranarray, np.float32),
        write_npy(tmp_path / "big-endian", lambda images: images.astype(">f8"), ">i2"),
        write_npy(tmp_path / "half", lambda images: images[..., None].astype(np.float16)),
    ]:
        assert_same(train_alone(job, folder, tmp_path / "out"), expected)


@pytest.mark.parametrize("kind", [np.float64, np.int64])
def test_features_far_from_zero_are_centred_before_they_are_rounded(tmp_path, job, kind):
    expected = train_alone(job, tmp_path / "bars", tmp_path / "out")
    folder = write_npy(tmp_path / "times", lambda images: images.astype(kind) + 1_700_000_000)
    got = train_alone(job, folder, tmp_path / "out")
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)


def test_cifar_records_equal_the_same_images_with_channels_last(tmp_path, job):
    arrays = tmp_path / "arrays"
    arrays.mkdir()
    for part, count in [("train", 300), ("test", 90)]:
        images, labels = make_images(count, count, side=32)
        np.save(arrays / f"x_{part}.npy", np.stack([images, images // 2, 255 - images], axis=3))
        np.save(arrays / f"y_{part}.npy", labels)
    expected = train_alone(job, arrays, tmp_path / "out")
    for folder in [
        write_cifar(tmp_path / "10"),
        write_cifar(tmp_path / "100", ["train", "test"], 2),
    ]:
        assert_same(train_alone(job, folder, tmp_path / "out"), expected)


@pytest.mark.parametrize(
    "write",
    [write_idx, lambda folder: write_idx(folder, zipped=True), write_npy, write_cifar],
    ids=["idx", "gzip", "npy", "cifar"],
)
def test_a_truncated_file_is_named(tmp_path, job, write):
    folder = write(tmp_path / "cut")
    largest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-5])
    command = ["rumor", "launch", "-n", 2, "--out", tmp_path / "out", "--set", "data.path=cut", job]
    assert f"{largest} is truncated" in refusal(*command)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("train_y", np.zeros(299), "299 labels for 300 samples"),
        ("train_y", np.full(300, -1), "the label -1"),
        ("train_y", np.array(["cat"] * 300), "has the type '<U3'"),
        ("train_x", np.full((300, 14, 14), np.nan), "holds NaN"),
        ("test_x", np.zeros((90, 5)), "test samples of [5]"),
    ],
)
def test_unusable_arrays_are_named(tmp_path, job, name, array, cause):
    np.save(write_npy(tmp_path / "bad") / f"{name}.npy", array)
    assert cause in refusal("rumord", "--set", "data.path=bad", job, cwd=tmp_path)


@pytest.mark.parametrize(
    ("model", "optimizer", "parameters"),
    [
        ("lenet", "{kind: adam, lr: 0.005}", 15_031),
        ("resnet20", "{kind: adamw, lr: 0.002, warmup_steps: 5}", 268_979),
    ],
)
def test_each_model_learns(tmp_path, job, model, optimizer, parameters):
    summary = launch(
        job,
        tmp_path / "out",
        model=model,
        optimizer=optimizer,
        steps=60,
        data__split="{dirichlet: 5}",
    )
    assert summary["parameters"] == parameters
    assert summary["test_accuracy"] > 90


def save_scripted(path, inputs):
    layers = [torch.nn.Flatten(), torch.nn.Linear(inputs, 8), torch.nn.BatchNorm1d(8)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8, 3))
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(model), path)
    return model


def test_a_torchscript_model_trains_and_pytorch_gets_the_same_loss(tmp_path, job):
    model = save_scripted(tmp_path / "model.pt", 196)
    summary = launch(job, tmp_path / "out", peers=3, model="{kind: torchscript, file: model.pt}")
    saved = tmp_path / "out/model.safetensors"
    model.load_state_dict(load_file(saved))
    metadata = safe_open(saved, "pt").metadata()
    [offset], [scale] = json.loads(metadata["input_offset"]), json.loads(metadata["input_scale"])
    assert offset == pytest.approx(make_images(300, 300)[0].mean())
    images, labels = map(torch.tensor, make_images(90, 90))
    loss = torch.nn.functional.cross_entropy(model.eval()((images - offset) / scale), labels)
    assert summary["test_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert summary["test_accuracy"] > 90


def test_a_torchscript_file_that_does_not_fit_is_named(tmp_path, job):
    command = ["rumord", "--set", "model={kind: torchscript, file: model.pt}", job]
    save_scripted(tmp_path / "model.pt", 195)
    assert "fails on a batch of shape [2, 1, 14, 14]" in refusal(*command, cwd=tmp_path)
    (tmp_path / "model.pt").write_text("not a model")
    assert "is not a TorchScript model" in refusal(*command, cwd=tmp_path)


def describe_results(folder):
    """Each field of a run's files, with its type."""
    summary = json.loads((folder / "summary.json").read_text())
    events = [json.loads(line) for line in (folder / "peer0.jsonl").read_text().splitlines()]
    records = {event["event"]: event for event in events}
    records["summary"], records["peer"] = summary, summary["peers"][0]
    records["metadata"] = safe_open(folder / "model.safetensors", "pt").metadata()
    records["model"] = load_file(folder / "model.safetensors")
    return {(name, key, type(it[key])) for name, it in records.items() for key in it}


def test_results_keep_every_field_of_format_1(tmp_path, job):
    launch(job, tmp_path / "out", model__hidden=[2])
    assert describe_results(tmp_path / "out") >= describe_results(FIXTURE)


def test_a_run_adds_to_an_earlier_runs_log(tmp_path, job):
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    launch(job, out)
    earlier = (FIXTURE / "peer0.jsonl").read_text()
    assert (out / "peer0.jsonl").read_text().startswith(earlier + '{"event":"start"')


def test_a_gpu_that_is_not_there_is_refused_before_anything_is_written(tmp_path, job):
    out = tmp_path / "out"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    line = refusal("rumord", "--out", out, "--set", "device=cuda", job, env=hidden)
    cause = "libtorch finds no GPU" if torch.version.cuda else "a libtorch without CUDA"
    assert "--set device=cuda: device is cuda, but" in line
    assert cause in line
    assert not out.exists()


def test_only_a_terminal_is_told_the_step_and_loss(tmp_path, job, processes):
    screen = run_in_terminal(processes, "stderr", "rumord", "--out", tmp_path / "seen", job)
    [shown] = re.findall(r"step 10 of 30, loss (\S+), peers: 1", screen)
    assert float(shown) == pytest.approx(events_of(tmp_path / "seen", "peer0")[0]["loss"], rel=1e-3)
    assert "of 30" not in run("rumord", "--out", tmp_path / "piped", job).stderr
