"""What goes into a peer, and what it reports."""

import difflib
import numbers
import os
from collections.abc import Mapping
from typing import Literal, TypedDict, cast

from . import _core
from ._custom import makers
from ._graph import NetworkxGraph, graph_text


class Options(TypedDict, total=False):
    """The keyword arguments of `Gossip`, `Peer` and `Simulation`."""

    algorithm: str
    """"low_precision" (the default), "pairwise", "choco" or "allreduce"."""
    codec: str
    """One that `rumor codecs` lists ("minmax8"), as in "topk:ratio=0.01; fp32 for size<4096"."""
    gamma: float | None
    """How hard the neighbours pull under "choco", up to 1. By default, each codec's own."""
    float_steps: int
    """The first rounds are sent in float32 (0)."""
    seed: int
    """For codecs that draw random numbers (0)."""
    interval: int | Literal["auto"]
    """Each round sends 1/interval of the weights. "auto" finds the least at which no step waits."""
    overlap: bool
    """Whether a diff travels during the next training step (the default)."""
    init: str
    """"broadcast" (the default) starts all from the first peer's tensors; "keep" does not."""
    failure_timeout: float
    """The run goes on without a silent neighbour within this many seconds (10)."""
    skew_correction: bool
    """For peers whose data differ. It turns `overlap` off."""
    graph: str | Mapping[str, object] | NetworkxGraph
    """As in a topology file, such as "torus" or {"file": "my.edges"}; or a networkx graph."""
    metrics: int | str
    """Serves Prometheus at this port of loopback, or at "ip:port". By default RUMOR_METRICS."""
    start_timeout: float
    """Seconds to wait for the neighbours to start (300)."""
    threads: int
    """Threads for the kernels. By default OMP_NUM_THREADS, or else all cores."""
    topology: str | os.PathLike[str]
    """The topology file. By default RUMOR_TOPOLOGY, or else a launcher's variables."""
    name: str
    """This peer's name in that file. By default RUMOR_PEER."""
    token: str
    """The secret that all peers share. By default RUMOR_TOKEN."""
    stream: int
    """For CUDA arrays: the address of your stream. PyTorch's tensors follow its current one."""
    staleness: int
    """How many rounds a peer may run ahead of a neighbour (0). Above 0, timing affects results."""
    min_peers: int
    """With fewer peers left than this (1), calls raise PeerFailure."""
    join: str
    """Joins the run of the peer at "host:port", with no topology file. By default RUMOR_JOIN."""
    address: str
    """With `join`: where the others reach this peer. Without it, this peer only dials."""
    listen: str
    """Where to listen, if that is not this peer's address."""
    tls: str | os.PathLike[str]
    """The folder that `rumor certs` made. By default RUMOR_TLS, or else the topology file's."""
    terms: Mapping[str, str]
    """Values of your own that all peers must share. A peer that differs in one is refused."""
    soft_terms: Mapping[str, str]
    """Like `terms`, but neighbours that differ in one only warn."""
    step_timeout: float
    """The run goes on without a peer that holds it up for this many seconds. 0 means no limit."""
    check_jumps: bool
    """Whether a peer is rolled back when only its weights jump by orders of magnitude (True)."""
    outer_lr: float | None
    """The rate of the outer step under "pairwise". By default at most 1 / (1 + outer_momentum)."""
    outer_momentum: float | None
    """Its momentum. With neither option set, it rises from 0 to 0.9 as the run goes on."""
    preset: str
    """"wan" suits unequal machines on slow links. The other options override it."""
    pace: str
    """"lockstep" (the default), or "own": under "pairwise", no step then waits for anybody."""
    start_peers: int
    """The run starts once this many peers of the topology are connected. By default, all."""
    average_codec: str
    """How the weights travel in `average()`: "fp32" (the default), "bf16" or "minmax8"."""
    remainder: str
    """With "keep" (the default), what the codec loses is sent later. "drop" is Bagua's rule."""
    buffers: str
    """Exceptions to how `average()` treats buffers, as in "first for *.queue; mean for *.count"."""
    log_dir: str | os.PathLike[str]
    """The folder for the run log that `rumor report` reads. By default RUMOR_LOG_DIR."""
    state_memory: str
    """For CUDA tensors: where Rumor's copies of the weights are, "device", "host" or "auto"."""


class Stats(TypedDict):
    """One peer's totals since it started."""

    kernel: str
    parameters: int
    steps: int
    rounds: int
    rollbacks: int
    bytes_sent: int
    bytes_received: int
    seconds_computing: float
    seconds_waiting: float
    progress: int
    alignments: int
    interval: int
    disagreement: float
    jumps: int
    adoptions: int


def native_options(options: Options) -> _core.Options:
    native = _core.Options()
    native.add_codecs(makers)
    native.keep_defaults = set(options)
    known = list(Options.__annotations__)
    for key, value in options.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
            raise TypeError(f"unknown option {key!r}. {hint}")
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if key == "interval":
            if not isinstance(value, str | numbers.Integral):
                raise TypeError(f'option interval is {value!r}, but must be an int or "auto".')
            value = str(value)
        if key in ("gamma", "outer_lr", "outer_momentum") and value is None:
            continue
        if key == "graph":
            value = graph_text(value)
        if key == "metrics" and isinstance(value, numbers.Integral):
            value = str(value)
        try:
            setattr(native, key, value)
        except TypeError:
            default = getattr(native, key)
            kind = "float" if default is None else type(default).__name__
            raise TypeError(f"option {key} is {value!r}, but must be of the type {kind}.") from None
    return native


def stats_of(native: _core.Stats) -> Stats:
    return cast(Stats, {key: getattr(native, key) for key in Stats.__annotations__})
