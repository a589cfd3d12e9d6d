"""Checks Rumor on this machine's GPU, in at most ten minutes and with no network.

Run it with a Python that has NumPy and PyTorch. A step that fails does not stop the next. The exit
status is 1 if a step failed, and 77 if the check was incomplete, as it is with no GPU.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SKIPPED = 77
TOTAL_SECONDS = 590


@dataclass
class Step:
    name: str
    seconds: float
    """The time after which it is killed."""
    command: Sequence[object]
    missing: str = ""
    """Why it cannot run here, if so."""
    optional: bool = False
    """Whether the check is complete without it."""


@dataclass
class Result:
    step: Step
    outcome: str
    """One of "passed", "FAILED" and "skipped"."""
    detail: str = ""
    seconds: float = 0


def what_python_lacks(device: str) -> str:
    """Returns why the Python steps cannot run, or an empty string."""
    probe = "import rumor, torch"
    if device == "cuda":
        probe += "; torch.cuda.is_available() or exit('PyTorch finds no GPU')"
    try:
        result = subprocess.run(
            [sys.executable, "-c", probe], capture_output=True, text=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        return "PyTorch did not start within 60 s"
    if result.returncode == 0:
        return ""
    return result.stderr.strip().rpartition("\n")[2] or f"Python ended with {result.returncode}"


def what_path_lacks(program: object) -> str:
    return "" if shutil.which(str(program)) else f"there is no {program}"


def plan(device: str, program: Path, rumord: Path | None) -> list[Step]:
    on_gpu = device == "cuda"
    no_python = what_python_lacks(device)
    no_rumor = what_path_lacks("rumor")
    no_peers = no_python or no_rumor
    no_program = what_path_lacks(program)
    no_rumord = no_peers or (what_path_lacks(rumord) if rumord else "--rumord was not given")
    no_sanitizer = what_path_lacks("compute-sanitizer") if on_gpu else "it needs a GPU"

    def script(name: str, *arguments: object) -> list[object]:
        # In a checkout, the benchmark is not beside this file.
        path = HERE / name if (HERE / name).exists() else HERE / "../../benchmarks" / name
        return [sys.executable, path, "--device", device, *arguments]

    def on_peers(name: str, *arguments: object) -> list[object]:
        return ["rumor", "launch", "-n", 3, "--", *script(name, *arguments)]

    # The size of a round, in blocks of 2,048 parameters.
    blocks = 48_832 if on_gpu else 4
    return [
        Step("doctor", 15, ["rumor", "doctor"], no_rumor),
        Step("conformance", 60, [program, "cases"], no_program, not on_gpu),
        Step("kernel-time", 30, [program, "time", blocks], no_program, not on_gpu),
        Step("pytorch-time", 30, script("torch_round.py", "--blocks", blocks), no_python),
        Step("simulation", 70, script("cases.py", "simulation"), no_python),
        Step("processes", 80, on_peers("cases.py", "processes"), no_peers),
        Step("step-time", 70, on_peers("step_time.py"), no_peers),
        Step("step-time-wan", 70, on_peers("step_time.py", "--preset", "wan"), no_peers),
        Step("rumord", 60, script("rumord_job.py", rumord), no_rumord, optional=True),
        # These come last, since they are slow and cannot attach in some containers.
        *(
            Step(
                tool,
                120,
                ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, program, "cases"],
                no_program or no_sanitizer,
                optional=True,
            )
            for tool in ("memcheck", "synccheck", "racecheck")
        ),
    ]


def run_step(step: Step, seconds_left: float) -> Result:
    if step.missing:
        return Result(step, "skipped", step.missing)
    if seconds_left < 1:
        return Result(step, "skipped", "no time was left")
    print(f"\n== {step.name}", flush=True)
    limit = min(step.seconds, seconds_left)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            process = subprocess.Popen(
                list(map(str, step.command)), cwd=folder, start_new_session=True
            )
        except OSError as error:
            return Result(step, "FAILED", str(error))
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            # Whatever it has left running would hold the GPU during the next step.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    seconds = time.monotonic() - start
    if status == 0:
        return Result(step, "passed", "", seconds)
    if status == SKIPPED:
        return Result(step, "skipped", "it found no GPU", seconds)
    detail = f"it ran past {limit:.0f} s" if status is None else f"exit status {status}"
    return Result(step, "FAILED", detail, seconds)


def run_steps(steps: Sequence[Step], deadline: float) -> int:
    """Runs them all, prints the summary, and returns the exit status."""
    results = [run_step(step, deadline - time.monotonic()) for step in steps]
    print("\n== Summary")
    for it in results:
        print(f"{it.step.name:15}{it.outcome:9}{it.seconds:4.0f} s  {it.detail}".rstrip())
    if any(it.outcome == "FAILED" for it in results):
        return 1
    return SKIPPED if any(it.outcome == "skipped" and not it.step.optional for it in results) else 0


def enter_environment() -> None:
    """Prefers the Rumor that a bundle carries to an installed one."""
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ.setdefault("RUMOR_LOG", "warning")
    os.environ["PATH"] += ":/usr/local/cuda/bin"
    if (bundled := HERE / "python").is_dir():
        os.environ["PATH"] = f"{bundled}/rumor/bin:{os.environ['PATH']}"
        others = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = f"{bundled}:{others}" if others else str(bundled)


def main() -> int:
    deadline = time.monotonic() + TOTAL_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="run only these steps")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests the check itself"
    )
    parser.add_argument("--program", type=Path, default=HERE / "gpu_check", help="the C++ part")
    parser.add_argument("--rumord", type=Path, help="a rumord whose libtorch has CUDA")
    parser.add_argument("--list", action="store_true", help="name the steps, and run none")
    arguments = parser.parse_args()

    # An exit lets `run_step` kill its step.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    enter_environment()
    rumord = arguments.rumord and arguments.rumord.absolute()
    steps = plan(arguments.device, arguments.program.absolute(), rumord)
    names = [step.name for step in steps]
    if unknown := set(arguments.steps) - set(names):
        parser.error(f"there is no step {min(unknown)!r}. Choose from: {', '.join(names)}.")
    if arguments.list:
        print(*names, sep="\n")
        return 0
    return run_steps([it for it in steps if it.name in (arguments.steps or names)], deadline)


if __name__ == "__main__":
    sys.exit(main())
