"""Runs Rumor's commands as real processes."""

import contextlib
import gzip
import json
import os
import pty
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent


def run(*command, ok=True, timeout=240, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options
    )
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def launch(job, out, *flags, peers=2, **overrides):
    """Runs a job, and returns its summary. In an override's name, __ stands for a dot."""
    for key, value in overrides.items():
        flags += ("--set", f"{key.replace('__', '.')}={value}")
    result = run("rumor", "launch", "-n", peers, "--out", out, *flags, job, cwd=ROOT)
    assert "error" not in result.stderr
    return json.loads((Path(out) / "summary.json").read_text())


def refusal(*command, **options):
    """The one line that a command prints as it fails."""
    lines = run(*command, ok=False, **options).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def run_in_terminal(processes, stream, *command, **options):
    """Runs a command whose "stdout" or "stderr" is a terminal, and returns what it shows there."""
    reader, writer = pty.openpty()
    process = processes.start(*command, **{stream: writer}, **options)
    os.close(writer)
    screen = b""
    with open(reader, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            screen += chunk
    assert process.wait() == 0
    return screen.decode()


def library_folders(binary):
    """The entries of a binary's RPATH or RUNPATH."""
    paths = re.findall(r"Library r(?:un)?path: \[(.*)\]", run("readelf", "-d", binary).stdout)
    return [entry for path in paths for entry in path.split(":")]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def is_training(folder, name):
    log = folder / f"{name}.jsonl"
    return log.exists() and '"event":"step"' in log.read_text()


def events_of(folder, name, kind="step"):
    """The whole lines of one kind in a peer's log."""
    log = folder / f"{name}.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines if line.startswith(f'{{"event":"{kind}"')]


def last_step(folder, name):
    """A peer's last step event, or one of zeros."""
    log = folder / f"{name}.jsonl"
    if log.exists():
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4000))
            for line in reversed(file.read().split(b"\n")[:-1]):
                if line.startswith(b'{"event":"step"'):
                    return json.loads(line)
    return {"step": 0, "members": 0}


def wait_for_members(folder, names, count):
    """Waits until those peers take steps in a run of that many."""
    before = {name: last_step(folder, name) for name in names}
    for name in names:
        wait_for(
            lambda name=name: (
                (step := last_step(folder, name)) != before[name] and step["members"] == count
            )
        )


def peer_pid(launcher, name):
    """The process that a launcher now runs for a peer, if any."""
    for pid in children_of(launcher.pid):
        with contextlib.suppress(OSError):
            if f"RUMOR_PEER={name}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                return pid
    return None


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    return False


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def answer_ctrl_c():
    """A shell's background jobs ignore SIGINT, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Processes(contextlib.ExitStack):
    """Starts processes and holds ports, and ends them all on exit."""

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        variables = {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})}
        process = subprocess.Popen(
            [str(word) for word in command], env=variables, preexec_fn=answer_ctrl_c, **options
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def port(self):
        """A socket that keeps a free port for a peer."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder

    def address(self):
        return f"127.0.0.1:{self.port().getsockname()[1]}"

    def topology(self, path, names):
        ports = [self.port().getsockname()[1] for _ in names]
        peers = [
            {"name": name, "address": f"localhost:{port}"}
            for name, port in zip(names, ports, strict=True)
        ]
        path.write_text(json.dumps({"graph": "ring", "peers": peers}))
        return path


def make_images(count, seed, side=14):
    """Noisy images, each with a bright bar whose row gives its class."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 3, count).astype(np.uint8)
    images = random.integers(0, 100, (count, side, side)).astype(np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[1 + 4 * label : 3 + 5 * label] += 150
    return images, labels


def write_idx(folder, zipped=False):
    folder.mkdir()
    for part, count in [("train", 300), ("t10k", 90)]:
        names = ["images-idx3", "labels-idx1"]
        for name, array in zip(names, make_images(count, count), strict=True):
            data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            data += array.tobytes()
            path = folder / f"{part}-{name}-ubyte{'.gz' if zipped else ''}"
            path.write_bytes(gzip.compress(data) if zipped else data)
    return folder


def assert_gossiped(folder, size):
    """Checks what launchers/report.py leaves."""
    reports = [json.loads(path.read_text()) for path in folder.glob("rank*.json")]
    assert reports == [{"size": size, "value": pytest.approx((size - 1) / 2, abs=0.01)}] * size
