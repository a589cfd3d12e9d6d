"""Daemons that join a run by one address."""

import json

import rumor
from harness import events_of, refusal, wait_for


def test_under_a_dirichlet_split_a_newcomer_draws_a_share_of_its_own(tmp_path, job, processes):
    file = processes.topology(tmp_path / "t.yaml", "ab")
    address = json.loads(file.read_text())["peers"][0]["address"]
    flags = ["--out", tmp_path, "--set", "epochs=1e6", "--set", "data.split={dirichlet: 1}", job]
    for name in ["a", "b", "new"]:
        place = ["--join", address] if name == "new" else ["--topology", file]
        processes.start("rumord", *place, "--name", name, *flags)

    def samples_of(name):
        wait_for(lambda: events_of(tmp_path, name, "start"))
        return events_of(tmp_path, name, "start")[0]["samples"]

    founders = [samples_of(name) for name in "ab"]
    assert sum(founders) == 300
    assert 0 < samples_of("new") < 300
    assert samples_of("new") not in founders


def test_a_run_with_4096_names_refuses_a_newcomer(tmp_path, job, processes):
    address, file = processes.address(), tmp_path / "t.yaml"
    absent = [{"name": f"p{it}", "dial_only": True} for it in range(4095)]
    file.write_text(json.dumps({"peers": [{"name": "a", "address": address}, *absent]}))
    with rumor.Peer([], topology=file, name="a", start_peers=1, failure_timeout=0.2):
        error = refusal("rumord", "--join", address, "--name", "new", "--out", tmp_path, job)
    assert "4096 peers, which is the limit" in error
