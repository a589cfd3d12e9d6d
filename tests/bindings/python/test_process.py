"""How the package lives in a Python process: imports, signals, forks and exits."""

import os
import signal
import sys

import pytest

from harness import ROOT, run

WAIT_UNTIL_ALONE = """peer = rumor.Peer([x], min_peers=2, failure_timeout=2)
while True: time.sleep(0.2), peer.step()
"""
START = "import os, sys, time, numpy, rumor\nx = numpy.zeros(9, 'f4')\n"


def launch_script(tmp_path, script, peers=3, **options):
    command = [sys.executable, "-c", script]
    return run("rumor", "launch", "-n", peers, "--out", tmp_path, "--", *command, **options)


@pytest.fixture
def start(tmp_path, processes):
    topology = processes.topology(tmp_path / "t.yaml", ["a", "b"])

    def start_peer(name, script):
        env = {"RUMOR_TOPOLOGY": str(topology), "RUMOR_PEER": name}
        return processes.start(sys.executable, "-uc", START + script, env=env)

    return start_peer


def test_rumor_works_without_pytorch():
    script = "import sys; sys.modules['torch'] = None\n" + START
    script += "rumor.Peer([x]).step(); assert 'libtorch' not in open('/proc/self/maps').read()"
    run(sys.executable, "-c", script)


def test_the_extension_exports_only_its_init_function():
    import rumor

    symbols = run("nm", "-D", "--defined-only", "-j", rumor._core.__file__).stdout.split()
    assert symbols == ["PyInit__core"]


def test_python_may_exit_without_close(tmp_path):
    script = START + "peer = rumor.Peer([x])\nfor _ in range(3 + 20 * peer.rank): peer.step()"
    assert launch_script(tmp_path, script).stderr == ""


def test_proxy_variables_are_ignored(tmp_path, processes):
    proxy = f"http://127.0.0.1:{processes.port().getsockname()[1]}"
    names = ["http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY", "all_proxy"]
    env = {**os.environ, **dict.fromkeys(names, proxy), "no_proxy": "", "no_grpc_proxy": ""}
    launch_script(tmp_path, START + "rumor.Peer([x], start_timeout=60).average()", env=env)


@pytest.mark.parametrize("first", ["rumor", "grpc, google.protobuf.struct_pb2"])
def test_grpcio_and_protobuf_work_beside_us(tmp_path, first):
    script = f"""import {first}
{START}
import grpc
from concurrent.futures import ThreadPoolExecutor
from google.protobuf.struct_pb2 import Value

peer = rumor.Peer([x])
server = grpc.server(ThreadPoolExecutor(1))
echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t", dict(Echo=echo))])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
with grpc.insecure_channel(f"127.0.0.1:{{port}}") as channel:
    reply = channel.unary_unary("/t/Echo")(Value(number_value=peer.rank).SerializeToString())
assert peer.mean(Value.FromString(reply).number_value) == 1
server.stop(0)
"""
    launch_script(tmp_path, script)


def test_a_forked_child_cannot_use_or_harm_its_parents_peer(tmp_path):
    script = """peer = rumor.Peer([x])
if os.fork() == 0:
    try:
        peer.step()
    except rumor.InvalidArgument:
        sys.exit(5 + peer.stats()["steps"])
assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
peer.average()
"""
    launch_script(tmp_path, START + script)


@pytest.mark.parametrize(
    "script",
    ["peer = rumor.Peer([x])\n1 / 0", "with rumor.Peer([x]):\n    1 / 0"],
    ids=["bare", "with"],
)
def test_an_exception_reaches_the_other_peers(start, script):
    start("a", script.replace("[x]", "[x], failure_timeout=2"))
    errors = start("b", WAIT_UNTIL_ALONE).communicate(timeout=60)[1]
    assert 'It has lost "a": peer "a" stopped: ZeroDivisionError' in errors


@pytest.mark.parametrize(
    "script",
    [
        "peer = rumor.Peer([x])\nsys.exit(7)",
        "def main():\n    peer = rumor.Peer([x])\n    sys.exit(7)\nmain()",
    ],
    ids=["global", "local"],
)
def test_a_failing_exit_status_does_not_count_as_finishing(start, script):
    failing = start("a", script.replace("[x]", "[x], failure_timeout=2"))
    errors = start("b", WAIT_UNTIL_ALONE).communicate(timeout=60)[1]
    assert 'It has lost "a": peer "a" stopped: its process exited with status 7' in errors
    assert failing.wait(60) == 7


def test_a_launch_goes_on_without_a_hung_peer_and_then_ends_it(tmp_path):
    script = """peer = rumor.Peer([x], step_timeout=1)
if peer.rank == 1:
    time.sleep(1000)
for _ in range(5): peer.step()
assert peer.average() == ["peer1"]
"""
    errors = launch_script(tmp_path, START + script, ok=False).stderr
    assert 'peer "peer1" made no call for 1 s' in errors
    assert errors.endswith('rumor: error: peer "peer1" froze or hung.\n')


def test_threads_that_cannot_start_are_an_error():
    script = """import resource
size = int(open('/proc/self/statm').read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28,) * 2)
rumor.Peer([x], threads=1000)
"""
    result = run(sys.executable, "-c", START + script, ok=False)
    assert result.returncode == 1
    assert "Error: threads is 1000, but only" in result.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"seed": -1}, "seed is -1, but must be from 0 to 18446744073709551615"),
        ({"threads": 2**40}, "threads is 1099511627776, but must be from 0 to 1024"),
    ],
)
def test_an_integer_out_of_range_gets_its_range(option, message):
    import rumor

    with pytest.raises(rumor.InvalidArgument, match=message):
        rumor.Peer([], **option)


def test_ctrl_c_ends_the_wait_for_neighbours(start):
    script = "import threading\nthreading.Timer(0.5, print).start()\nrumor.Peer([x])"
    peer = start("a", script)
    peer.stdout.readline()
    peer.send_signal(signal.SIGINT)
    assert peer.communicate(timeout=2)[1].endswith("KeyboardInterrupt\n")


def test_ctrl_c_ends_a_collective_and_tells_the_others(start):
    script = "peer = rumor.Peer([x], failure_timeout=2)\nimport threading\n"
    waiting = start("a", script + "threading.Timer(0.3, print).start()\npeer.average()")
    busy = start("b", WAIT_UNTIL_ALONE)
    waiting.stdout.readline()
    waiting.send_signal(signal.SIGINT)
    assert waiting.communicate(timeout=2)[1].endswith("KeyboardInterrupt\n")
    assert 'peer "a" was interrupted' in busy.communicate(timeout=60)[1]


def test_a_signal_handler_may_close_the_peer_that_waits(start):
    script = """import signal
peer = rumor.Peer([x])
signal.signal(signal.SIGALRM, lambda *_: (peer.close(), sys.exit(9)))
signal.alarm(1)
peer.average()
"""
    waiting = start("a", script)
    start("b", "peer = rumor.Peer([x])\ntime.sleep(600)")
    assert waiting.wait(60) == 9


def test_a_peer_that_holds_the_gil_for_three_timeouts_is_not_dropped(tmp_path):
    script = """import ctypes
peer = rumor.Peer([x], failure_timeout=1, min_peers=3)
if peer.rank == 1:
    ctypes.PyDLL(None).sleep(3)  # PyDLL keeps the GIL.
for _ in range(3): peer.step()
assert len(peer.gather([])) == 3
"""
    errors = launch_script(tmp_path, START + script).stderr
    assert "alive, but slow" in errors
    assert "warning" not in errors


def test_the_consensus_example_converges(tmp_path):
    command = [sys.executable, ROOT / "examples/python/consensus.py"]
    lines = run("rumor", "launch", "-n", 4, "--out", tmp_path, "--", *command).stdout.splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines)
    assert first > 1
    assert last < 1e-5
