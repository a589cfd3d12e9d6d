import os
import re
import shutil

from harness import ROOT, run


def test_an_outside_project_builds_with_find_package_and_trains(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    source = shutil.copytree(ROOT / "examples/libtorch", tmp_path / "source")
    run("cmake", "--install", os.environ["RUMOR_BUILD"], "--prefix", prefix)
    run("cmake", "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    result = run(prefix / "bin/rumor", "launch", "-n", 4, "--", build / "regression", cwd=tmp_path)
    errors = re.findall(r"largest error (\S+)", result.stdout)
    assert len(errors) == 4
    assert len(set(errors)) == 1
    assert float(errors[0]) < 1e-3

    for header in (prefix / "include").rglob("*.h"):
        assert not re.search(r'#include (<(grpc|google|boost)|")', header.read_text()), header
