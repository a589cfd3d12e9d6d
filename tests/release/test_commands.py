"""The flags, file keys, JSON keys, metric names and rumord checkpoints of release 0.1.0."""

import json
import re
import shutil
import sys
import urllib.request

import pytest

from harness import ROOT, events_of, launch, run, wait_for

FIXTURE = ROOT / "tests/fixtures/checkpoint-v1"

FLAGS = {
    "rumor": "--version",
    "rumor launch": "-n --peers --graph --topology --out --set --restart --fresh",
    "rumor status": "--topology --tls --json --watch --every",
    "rumor stop": "--topology --tls --json",
    "rumor check": "--topology --name --wait --tls --json",
    "rumor certs": "--topology -n --peers --name --out --days",
    "rumor report": "-o --out",
    "rumor topology": "-n --peers --graph --json --svg",
    "rumor codecs": "--json",
    "rumord": "--version --topology --name --join --address --listen --tls --fresh --out --set",
}
CODECS = """fp32 fp16 bf16 minmax8 minmax4 qsgd twobit terngrad sketch sign onebit natural topk
    threshold randomk adaq quantile u8bit inceptionn powersgd signsgd signum dgc"""
METRICS = """started step members loss step_seconds step_waiting_seconds waiting_seconds_total
    sent_bytes_total received_bytes_total rollbacks_total disagreement_ratio
    link_waiting_seconds_total link_sent_bytes_total link_received_bytes_total
    link_round_trip_seconds link_disagreement_ratio"""
EVERY_JOB_KEY = """
model: {kind: mlp, hidden: [4]}
data: {path: bars, split: {dirichlet: 10}, normalise: false}
optimizer: {kind: sgd, lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 0.001,
            schedule: cosine, warmup_steps: 2}
batch_size: 30
epochs: 2
seed: 1
log_every: 5
test_every: 5
checkpoint_every: 5
gossip: {algorithm: choco, codec: sign, interval: 2, overlap: false, init: keep, graph: ring,
         failure_timeout: 30, start_timeout: 100, threads: 1, staleness: 1, min_peers: 2,
         gamma: 0.3, float_steps: 2, skew_correction: false, metrics: ""}
"""
TRAINING_LOOP = """
import time, numpy as np, rumor
peer = rumor.Peer([np.ones(4, np.float32)])
while True:
    peer.report_loss(0.5)
    peer.step()
    time.sleep(0.01)
"""


def assert_has(found, names):
    assert set(names.split()) <= set(found)


def json_of(*command):
    return json.loads(run("rumor", *command, "--json").stdout)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    assert_has(re.findall(r"-[-\w]+", run(*command.split(), "--help").stdout), FLAGS[command])


def test_the_list_of_codecs_keeps_its_entries():
    codecs = {it["name"]: it for it in json_of("codecs")}
    assert_has(codecs, CODECS)
    assert_has(codecs["topk"], "name origin bits options algorithms gamma memory cuda_kernel")
    assert_has(codecs["minmax8"]["algorithms"], "low_precision choco allreduce")


def test_a_topology_file_keeps_its_keys(tmp_path):
    (tmp_path / "t.yaml").write_text(
        "run: pinned\ninsecure: false\ntls: certs\ngraph: {edges: [[a, b]], weights: metropolis}\n"
        "peers: [{name: a, address: 'localhost:1', listen: '127.0.0.1:2'},"
        " {name: b, dial_only: true}]\n"
    )
    shown = json_of("topology", tmp_path / "t.yaml")
    assert (shown["peers"], shown["edges"], shown["spectral_gap"]) == (["a", "b"], [["a", "b"]], 1)


def test_a_job_keeps_its_keys_and_its_results(tmp_path, job):
    job.write_text(EVERY_JOB_KEY)
    out = tmp_path / "out"
    summary = launch(job, out)
    assert_has(summary, "format test_accuracy test_loss parameters codec kernel seconds peers lost")
    assert_has(summary["peers"][0], "name degree steps bytes_sent rollbacks")
    assert_has(
        events_of(out, "peer0", "start")[0],
        """format unix_time peer neighbours steps first_step samples model parameters algorithm
        codec interval overlap skew_correction split kernel""",
    )
    assert_has(
        events_of(out, "peer0")[0],
        """seconds step members loss accuracy disagreement test_accuracy lr bytes_sent interval
        seconds_waiting rollbacks""",
    )
    assert_has(events_of(out, "peer0", "end")[0], "seconds step test_accuracy test_loss bytes_sent")
    launch(job, out, "--fresh", optimizer="{kind: adamw, betas: [0.9, 0.99], eps: 1e-6}")


def test_a_running_peer_keeps_its_status_and_its_metrics(tmp_path, processes, monkeypatch):
    monkeypatch.setenv("RUMOR_TOKEN", "secret")
    topology, metrics = processes.topology(tmp_path / "t.yaml", "ab"), processes.address()
    for name, own in [("a", {"RUMOR_METRICS": metrics}), ("b", {})]:
        variables = {"RUMOR_TOPOLOGY": str(topology), "RUMOR_PEER": name, **own}
        processes.start(sys.executable, "-c", TRAINING_LOOP, env=variables)

    checked = json_of("check", topology, "--wait", 120)
    assert checked["ok"]
    assert_has(checked["peers"][0], "name address result detail")
    wait_for(lambda: json_of("status", "--topology", topology)["peers"][0]["step"] > 20)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = direct.open(f"http://{metrics}/metrics").read().decode()
    assert_has(re.findall(r"^rumor_(\w+)", page, re.MULTILINE), METRICS)

    for status in (json_of(command, "--topology", topology) for command in ("status", "stop")):
        assert_has(status, "peers links trouble")
        assert_has(
            status["peers"][0],
            """name address state step round loss step_seconds step_seconds_waiting seconds_waiting
            bytes_sent bytes_received disagreement rollbacks links waits_for""",
        )
        assert_has(
            status["links"][0],
            """from to bytes_sent bytes_received round_trip_seconds step_seconds_waiting
            seconds_waiting disagreement""",
        )


# A checkpoint records the job's options, and rumord refuses it if it reads them differently.
@pytest.mark.parametrize(
    ("name", "gossip"),
    [
        ("skew_correction", "{skew_correction: true, gamma: 1, init: keep}"),
        ("choco", "{algorithm: choco, codec: sign, gamma: 0.3, float_steps: 2, interval: auto}"),
    ],
)
def test_a_checkpoint_of_rumord_resumes_under_the_options_that_wrote_it(tmp_path, name, gossip):
    def train(out):
        return run("rumord", FIXTURE / "job.yaml", "--out", out, "--set", f"gossip={gossip}")

    resumed, whole = tmp_path / "resumed", tmp_path / "whole"
    (resumed / "checkpoints").mkdir(parents=True)
    shutil.copy(FIXTURE / f"{name}.ckpt", resumed / "checkpoints/peer0-5.ckpt")
    assert "resumed from the checkpoint of step 5" in train(resumed).stderr
    train(whole)
    losses = [events_of(out, "peer0", "end")[0]["test_loss"] for out in (resumed, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
