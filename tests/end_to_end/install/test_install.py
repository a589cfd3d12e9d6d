"""Installs the package as users do, and trains from outside the checkout."""

import os
import re
import shutil
import sys
import zipfile

import pytest

from harness import ROOT, refusal, run

PIP_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if re.search("PIP|CERT|PROXY|CCACHE", name, re.I)
}
PLAIN = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], **PIP_SETTINGS}


@pytest.fixture(scope="module")
def wheel():
    [path] = (ROOT / "dist").glob("rumor-*.whl")
    return path


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The variables of a plain venv on Debian's Python, with PyPI's torch."""
    folder = tmp_path_factory.mktemp("venv")
    env = {**PLAIN, "PATH": f"{folder}/bin:{PLAIN['PATH']}"}
    run("/usr/bin/python3", "-m", "venv", folder, env=PLAIN)
    run("pip", "install", "--no-compile", "torch", env=env, timeout=1800)
    yield env
    shutil.rmtree(folder)


def assert_trains(env, folder):
    shutil.copy(ROOT / "examples/python/fashion_cnn.py", folder / "train.py")
    script = ["python", "train.py", "--epochs", 1, "--data", ROOT / "data/fashion-mnist"]
    result = run("rumor", "launch", "-n", 4, "--", *script, env=env, cwd=folder, timeout=900)
    assert float(re.fullmatch(r"test accuracy (\S+)%\n", result.stdout)[1]) > 86


def libraries_of(env):
    script = "import rumor; print(open('/proc/self/maps').read())"
    return set(re.findall(r"/\S+\.so\S*", run("python", "-c", script, env=env).stdout))


def test_the_wheel_carries_its_libraries_and_types(wheel, tmp_path):
    report = run(ROOT / ".dev/wheel-tools/bin/auditwheel", "show", wheel).stdout
    assert re.search(r'platform\s+tag:\s+"manylinux', report)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        [extension] = [name for name in names if re.fullmatch(r"rumor/_core.*\.so", name)]
        symbols = run("nm", "-D", "--defined-only", "-j", archive.extract(extension, tmp_path))
    assert symbols.stdout.split() == ["PyInit__core"]
    assert {"rumor/py.typed", "rumor/_core.pyi", "rumor/bin/rumor"} <= set(names)
    assert not [name for name in names if "rumord" in name or "libtorch" in name]


def test_the_wheel_trains(wheel, venv, tmp_path, job):
    run("pip", "install", "--force-reinstall", wheel, env=venv)
    ours = [path for path in libraries_of(venv) if re.search("grpc|protobuf|hwy|yaml", path)]
    assert ours
    assert all("/rumor.libs/" in path for path in ours)
    assert_trains(venv, tmp_path)
    assert "needs rumord" in refusal("rumor", "launch", "-n", 2, job, env=venv, cwd=tmp_path)

    (tmp_path / "typed.py").write_text("import rumor\nrumor.Codec('fp32', seed='2')\n")
    python = shutil.which("python", path=venv["PATH"])
    mypy = [sys.executable, "-m", "mypy", "--python-executable", python, "typed.py"]
    assert 'expected "int"' in run(*mypy, env=PLAIN, cwd=tmp_path, ok=False).stdout


def test_a_git_url_builds_on_debians_grpc_and_trains(venv, tmp_path):
    """It installs the last commit, not the working tree."""
    run("pip", "install", "--force-reinstall", f"git+file://{ROOT}", env=venv, timeout=1800)
    assert any(re.match(r"/usr/lib/.*/libgrpc\+\+", path) for path in libraries_of(venv))
    assert_trains(venv, tmp_path)
