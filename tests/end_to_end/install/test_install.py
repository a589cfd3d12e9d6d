"""Installs the package as users do, and trains from outside the checkout."""

import json
import os
import re
import shutil
import sys
import zipfile

import pytest

from harness import ROOT, library_folders, refusal, run

PIP_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if re.search("PIP|CERT|PROXY|CCACHE", name, re.I)
}
PLAIN = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], **PIP_SETTINGS}
TOOLS = ROOT / ".dev/wheel"
DIST = ROOT / "dist"


@pytest.fixture(scope="module", params=["cp311-cp311", "cp312-abi3"])
def wheel(request):
    [path] = DIST.glob(f"rumor-*-{request.param}-manylinux*.whl")
    return path


@pytest.fixture(scope="module")
def package(wheel, tmp_path_factory):
    """The folder of the package in an unpacked wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    (folder / "rumor/bin/rumor").chmod(0o755)
    return folder / "rumor"


def plain_venv(python, folder):
    """Yields the variables of a new venv with PyPI's torch."""
    env = {**PLAIN, "PATH": f"{folder}/bin:{PLAIN['PATH']}"}
    run(python, "-m", "venv", folder, env=PLAIN)
    run("pip", "install", "--no-compile", "numpy", "torch", env=env, timeout=1800)
    yield env
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def debian_venv(tmp_path_factory):
    yield from plain_venv("/usr/bin/python3", tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="module")
def later_venv(tmp_path_factory):
    """Its Python is later than both that build the wheels."""
    yield from plain_venv(TOOLS / "python-3.13/bin/python", tmp_path_factory.mktemp("venv"))


def assert_trains(env, folder):
    shutil.copy(ROOT / "examples/python/fashion_cnn.py", folder / "train.py")
    script = ["python", "train.py", "--epochs", 1, "--data", ROOT / "data/fashion-mnist"]
    result = run("rumor", "launch", "-n", 4, "--", *script, env=env, cwd=folder, timeout=900)
    assert float(re.fullmatch(r"test accuracy (\S+)%\n", result.stdout)[1]) > 86


def libraries_of(env):
    script = "import rumor; print(open('/proc/self/maps').read())"
    return set(re.findall(r"/\S+\.so\S*", run("python", "-c", script, env=env).stdout))


def cuda_of(rumor, env):
    """What `rumor doctor` says of the build, whatever it makes of this machine."""
    return json.loads(run("sh", "-c", '"$0" doctor --json || true', rumor, env=env).stdout)["cuda"]


def test_a_wheel_carries_its_libraries_and_types(wheel, package):
    report = run(TOOLS / "venv-3.11/bin/auditwheel", "show", wheel).stdout
    assert re.search(r'platform\s+tag:\s+"manylinux', report)
    [extension] = package.glob("_core*.so")
    assert (extension.name == "_core.abi3.so") == ("abi3" in wheel.name)
    assert run("nm", "-D", "--defined-only", "-j", extension).stdout.split() == ["PyInit__core"]
    assert {"py.typed", "_core.pyi"} <= {path.name for path in package.iterdir()}
    assert not [*package.parent.rglob("*rumord*"), *package.parent.rglob("*libtorch*")]


def test_a_wheel_looks_for_libraries_only_in_itself(package):
    for binary in [package / "bin/rumor", *package.glob("_core*.so")]:
        [entry] = library_folders(binary)
        assert re.fullmatch(r"\$ORIGIN(/\.\.)+/rumor\.libs", entry)


def test_a_wheel_has_cuda_12_code_for_sm_75_and_later(package):
    [cuobjdump] = TOOLS.glob("cuda-*/bin/cuobjdump")
    [extension] = package.glob("_core*.so")
    listing = run(cuobjdump, "--list-elf", "--list-ptx", extension).stdout
    machine_code = re.findall(r"(sm_\d+)\.cubin", listing)
    assert machine_code == ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
    assert re.findall(r"(sm_\d+)\.ptx", listing) == ["sm_75"]
    assert "round_kernel" in run(cuobjdump, "-res-usage", "-arch", "sm_75", extension).stdout
    assert set(re.findall(rb"compilation tools, release (\d+)", extension.read_bytes())) == {b"12"}
    assert "cuda" not in run("readelf", "-d", extension).stdout

    cuda = cuda_of(package / "bin/rumor", PLAIN)
    assert cuda["runtime"].startswith("12.")
    assert (cuda["machine_code"], cuda["ptx"]) == (machine_code, ["sm_75"])


@pytest.mark.parametrize("venv", ["debian_venv", "later_venv"])
def test_pip_picks_a_wheel_that_trains(venv, request, tmp_path, job):
    venv = request.getfixturevalue(venv)
    run("pip", "uninstall", "--yes", "rumor", env=venv)
    run("pip", "install", "--no-index", "--find-links", DIST, "rumor", env=venv)
    ours = [path for path in libraries_of(venv) if re.search("grpc|protobuf|hwy|yaml", path)]
    assert ours
    assert all("/rumor.libs/" in path for path in ours)
    assert_trains(venv, tmp_path)
    assert "needs rumord" in refusal("rumor", "launch", "-n", 2, job, env=venv, cwd=tmp_path)

    (tmp_path / "typed.py").write_text("import rumor\nrumor.Codec('fp32', seed='2')\n")
    python = shutil.which("python", path=venv["PATH"])
    mypy = [sys.executable, "-m", "mypy", "--python-executable", python, "typed.py"]
    assert 'expected "int"' in run(*mypy, env=PLAIN, cwd=tmp_path, ok=False).stdout


def test_the_gpu_bundle_runs_on_a_python_without_rumor(later_venv, tmp_path):
    bundle = DIST / "rumor-gpu-check.tar.gz"
    assert bundle.stat().st_size < 60e6
    run("pip", "uninstall", "--yes", "rumor", env=later_venv)
    run("tar", "--extract", "--file", bundle, cwd=tmp_path)
    check = ["python", "rumor-gpu-check/check.py", "--device", "cpu"]
    output = run(*check, env=later_venv, cwd=tmp_path, timeout=600).stdout
    for step in ["doctor", "pytorch-time", "simulation", "processes", "step-time", "step-time-wan"]:
        assert re.search(rf"^{step} +passed", output, re.M)
    assert re.search(r"^conformance +(passed|skipped .* it found no GPU)", output, re.M)


def test_a_source_build_without_nvcc_fails_and_names_the_way_out(debian_venv):
    no_nvcc = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    result = run("pip", "install", no_nvcc, ROOT, env=debian_venv, ok=False)
    assert "cannot build its CUDA back end" in result.stderr
    assert "RUMOR_CUDA=OFF pip install ." in result.stderr


def test_a_git_url_builds_without_cuda_on_debians_grpc_and_trains(debian_venv, tmp_path):
    """It installs the last commit, not the working tree."""
    venv = {**debian_venv, "RUMOR_CUDA": "OFF"}
    run("pip", "uninstall", "--yes", "rumor", env=venv)
    run("pip", "install", f"git+file://{ROOT}", env=venv, timeout=1800)
    assert any(re.match(r"/usr/lib/.*/libgrpc\+\+", path) for path in libraries_of(venv))
    assert cuda_of("rumor", venv) is None
    assert_trains(venv, tmp_path)
