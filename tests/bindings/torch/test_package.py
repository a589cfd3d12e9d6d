"""Follows docs/tutorials/cpp-program.md, whose project is examples/libtorch."""

import re

from docs.tutorial import Tutorial
from harness import ROOT, run


def code_of(file):
    """A file without the comment at its top."""
    return re.sub(r"\A(?:(?:# |//).*\n|\n)+", "", file.read_text())


def test_the_tutorial_shows_the_example(tmp_path):
    Tutorial("cpp-program").write_files(tmp_path)
    shown = {it.name: code_of(it) for it in tmp_path.iterdir()}
    assert shown == {it.name: code_of(it) for it in (ROOT / "examples/libtorch").iterdir()}


def test_an_outside_project_builds_with_find_package_and_trains(tmp_path):
    page = Tutorial("cpp-program")
    prefix, project = tmp_path / "rumor-prefix", tmp_path / "regression"
    page.run("cmake --install", ROOT, HOME=tmp_path)
    page.write_files(project)
    page.run("cmake --build", project, HOME=tmp_path)
    page.replace("rumor launch", f"{prefix}/bin/rumor launch")
    output = page.run("rumor launch", project)
    page.assert_shows("largest error", output)
    errors = re.findall(r"largest error (\S+)", output)
    assert len(errors) == 4
    assert len(set(errors)) == 1
    assert float(errors[0]) < 1e-3

    headers = list((prefix / "include").rglob("*.h"))
    assert headers
    for header in headers:
        assert not re.search(r'#include (<(grpc|google|boost)|")', header.read_text()), header


def test_without_the_prefix_cmake_says_that_it_did_not_find_rumor(tmp_path):
    Tutorial("cpp-program").write_files(tmp_path)
    result = run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build", ok=False)
    assert 'configuration file provided by "rumor"' in " ".join(result.stderr.split())
