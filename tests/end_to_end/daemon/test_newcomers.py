"""Daemons that join a run by one address."""

import json

from harness import events_of, wait_for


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
