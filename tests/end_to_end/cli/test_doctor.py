"""`rumor doctor` on a stand-in for the driver. tests/cli/ has a case for each problem."""

import json
import os
import re
from pathlib import Path

import pytest

import rumor
from harness import run


@pytest.fixture(scope="module")
def doctor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_driver.c")
    run(os.environ["CC"], "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source)

    def ask(*flags, status=0, ok=False):
        fake = {"LD_LIBRARY_PATH": str(folder), "FAKE_CUDA": "99010", "FAKE_STATUS": str(status)}
        return run("rumor", "doctor", *flags, env=os.environ | fake, ok=ok).stdout

    return ask


def test_it_reports_the_build_the_driver_and_each_gpu(doctor):
    report = json.loads(doctor("--json"))
    assert report["version"] == rumor.__version__
    assert report["driver"]["cuda"] == "99.1"
    assert report["gpus"] == [
        {"name": "Tesla T4", "architecture": "sm_75", "memory_bytes": 16e9},
        {"name": "Tesla P100", "architecture": "sm_60", "memory_bytes": 12e9},
    ]
    [problem] = report["problems"]
    assert problem["kind"] == ("no_code" if report["cuda"] else "no_cuda")

    text = doctor()
    assert re.search(rf"SIMD +{report['simd']}\n", text)
    assert re.search(r"cuda:0 +Tesla T4, sm_75, 16.00 GB\n", text)
    assert f"Problem: {problem['text']}\n  {problem['remedy']}\n" in text


def test_it_names_the_error_of_a_driver_that_fails(doctor):
    assert "fails with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in doctor(status=803)
    assert "the toolkit's stub" in doctor(status=34)
    assert "fails with error 999" in doctor(status=999)


@pytest.mark.skipif(Path("/sys/module/nvidia").exists(), reason="this machine has a GPU")
def test_a_driver_with_no_gpu_is_no_problem(doctor):
    assert "No problem found. With no NVIDIA GPU" in doctor(status=100, ok=True)
