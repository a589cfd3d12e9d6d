"""No binary may load a library from the directory that it is started in."""

import os
from pathlib import Path

import pytest

from harness import library_folders, run

BUILD = Path(os.environ["RUMOR_BUILD"])


@pytest.fixture(scope="module", params=["built", "installed"])
def tree(request, tmp_path_factory):
    if request.param == "built":
        return BUILD
    prefix = tmp_path_factory.mktemp("prefix")
    # `cmake --install` takes one component at a time.
    run("cmake", "--install", BUILD, "--prefix", prefix)
    run("cmake", "--install", BUILD, "--prefix", prefix / "python", "--component", "wheel")
    return prefix


def test_each_entry_of_each_rpath_is_an_absolute_folder(tree):
    binaries = [*tree.glob("bin/*"), *tree.glob("python/rumor/_core*.so")]
    assert {"rumor", "rumord", "_core"} <= {path.name.split(".")[0] for path in binaries}
    for binary in binaries:
        for entry in library_folders(binary):
            assert os.path.isabs(entry), (binary, entry)
            assert os.path.isdir(entry), (binary, entry)


@pytest.mark.parametrize("command", ["rumor", "rumord"])
def test_a_library_in_the_current_directory_is_not_loaded(tree, command, tmp_path):
    (tmp_path / "libstdc++.so.6").write_text("not a library")
    assert run(tree / "bin" / command, "--version", cwd=tmp_path).stdout.startswith(command)
