"""Follows docs/tutorials/new-algorithm.md, in a folder beside the checkout and its build tree."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from docs.tutorial import Tutorial
from harness import ROOT, events_of, run

BUILD = Path(os.environ["RUMOR_BUILD"])


def edited_registry(page):
    text = (ROOT / "algorithms/registry.cpp").read_text()
    for diff in page.blocks("diff"):
        lines = diff.splitlines(keepends=True)
        before = "".join(it[1:] for it in lines if not it.startswith("+"))
        assert text.count(before) == 1, f"registry.cpp should have this once:\n{before}"
        text = text.replace(before, "".join(it[1:] for it in lines if not it.startswith("-")))
    return text


def compile_like_the_library(source, clone):
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(
        next(it["command"] for it in entries if "rumor_algorithms." in it["command"])
    )
    output = source.with_suffix(".o")
    run(*words[: words.index("-o")], f"-I{clone}", "-Werror", "-c", source, "-o", output)
    return output


def link_again(target, objects, folder):
    """Links a target of the build tree into `folder`, where `objects` override its libraries."""
    command = run("ninja", "-C", BUILD, "-t", "commands", "-s", target).stdout
    [link] = [it for it in command.split("&&") if " -o " in it]
    words = [it for it in shlex.split(link) if "--dependency-file" not in it]
    words[words.index("-o") + 1] = folder / target
    (folder / target).parent.mkdir(parents=True, exist_ok=True)
    # The library's own registry shares an object file with other code, so it is linked too.
    run(words[0], "-Wl,--allow-multiple-definition", *objects, *words[1:], cwd=BUILD)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A folder with the page's files, and with the binaries that ./dev would build from them."""
    folder = tmp_path_factory.mktemp("clone")
    page = Tutorial("new-algorithm")
    page.write_files(folder)
    for header in folder.rglob("*.h"):
        assert (ROOT / header.relative_to(folder)).parent.is_dir()
    (folder / "algorithms/registry.cpp").write_text(edited_registry(page))
    objects = [compile_like_the_library(it, folder) for it in folder.rglob("*.cpp")]
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(BUILD / "python", folder / "python", symlinks=True, ignore=ignored)
    [extension] = BUILD.glob("python/rumor/_core*.so")
    for target in (extension.relative_to(BUILD), "bin/rumor", "bin/rumord"):
        link_again(target, objects, folder)
    return folder


def test_the_simulation_prints_the_values_on_the_page(clone):
    page = Tutorial("new-algorithm")
    page.replace("./dev run python", "python")
    output = page.run("check.py", clone, PYTHONPATH=clone / "python")
    assert output == page.block("text", "4.0 4.0")


def test_the_demo_trains_with_the_new_algorithm(clone):
    page = Tutorial("new-algorithm")
    job = ROOT / "examples/fashion-mnist.yaml"
    page.replace("./dev demo", f"bin/rumor launch -n 8 {job} --set steps=150")
    (clone / "data").symlink_to(ROOT / "data")
    page.run("gossip.algorithm", clone)
    out = clone / "runs/heavy-ball"
    assert events_of(out, "peer0", "start")[0]["algorithm"] == "heavy_ball"
    assert json.loads((out / "summary.json").read_text())["test_accuracy"] > 81
