"""rumor report and rumor topology --svg."""

import json
import shutil
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

from harness import ROOT, events_of, launch, refusal, run

HOSTILE = "<script>alert(1)</script>\"'&"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def report(tmp_path, *folders):
    run("rumor", "report", *folders, cwd=tmp_path)
    return Page(tmp_path / "report.html")


def write_log(folder, name, neighbours, *lines):
    folder.mkdir(exist_ok=True)
    start = {"event": "start", "format": 1, "unix_time": 100, "neighbours": neighbours}
    entries = [start | it if "first_step" in it else it for it in lines]
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(it) + "\n" for it in entries))


def step(number, **more):
    return {"event": "step", "step": number, "seconds": number, "members": 2, "loss": 1, **more}


def test_two_runs_stand_side_by_side_in_a_page_that_needs_nothing_else(job, tmp_path):
    (tmp_path / "path.edges").write_text("0 1 0.4\n1 2 0.4\n")
    first = launch(job, tmp_path / "a", peers=3, gossip__graph="{file: path.edges}", test_every=10)
    recipe = ["--graph", "one_peer_exponential"]
    second = launch(job, tmp_path / "b", *recipe, peers=3, gossip__skew_correction="true")
    assert [peer["degree"] for peer in second["peers"]] == [1, 1, 1]
    assert [peer["degree"] for peer in first["peers"]] == [1, 2, 1]
    lines = events_of(tmp_path / "a", "peer1")
    assert ["test_accuracy" in it for it in lines] == [True, True, False]
    assert lines[-1]["accuracy"] > 90
    assert 0 < lines[-1]["disagreement"] < 1

    page = report(tmp_path, "a", "b", ROOT / "tests/fixtures/results-v1")
    assert {f"{it['test_accuracy']:.2f}%" for it in (first, second)} <= set(page.texts)
    titles = {
        "Loss",
        "Test loss",
        "Accuracy",
        "Test accuracy",
        "Disagreement",
        "Traffic",
        "Members",
    }
    assert titles | {"3 peers, 2 edges", "3 peers, 3 edges", "None."} <= set(page.texts)
    assert len([tag for tag, _ in page.tags if tag == "polyline"]) == 2 * 8 * 3
    assert not [tag for tag, it in page.tags if tag == "script" or {"src", "href"} & set(it)]


def test_failures_are_listed_and_names_stay_text(tmp_path):
    folder = tmp_path / "<img src=x>"
    end = {"event": "end", "step": 30, "seconds": 30, "test_accuracy": 50}
    begin = {"first_step": 0, "codec": HOSTILE}
    write_log(folder, "a", [HOSTILE], begin, step(10), step(20, members=1, rollbacks=1), end)
    error = {"event": "error", "seconds": 2, "message": HOSTILE}
    again = {"first_step": 12, "unix_time": 112}
    write_log(folder, "<b>", ["a"], begin, step(10, loss=None), again, error)
    write_log(folder, "earlier", ["a"], {"first_step": 0, "unix_time": 1}, step(10))
    with (folder / "a.jsonl").open("a") as log:
        log.write('{"event": "st')
    page = report(tmp_path, folder.name)
    assert {
        HOSTILE,
        "<b> died",
        "<b> started again",
        f"<b> failed: {HOSTILE}",
        "a saw the members go from 2 to 1",
        "a had NaN or Inf, and went back to its published weights",
        "3, lost: <b>",
    } <= set(page.texts)
    assert "earlier" not in page.texts
    assert not {"script", "img", "b"} & {tag for tag, _ in page.tags}


def test_a_run_under_way_has_lost_only_who_failed_and_nothing_of_an_earlier_run(tmp_path):
    old = [{"first_step": 0, "unix_time": 1}, {"event": "end", "seconds": 9, "test_accuracy": 11}]
    write_log(tmp_path, "a", ["b", "c"], *old, {"first_step": 0}, step(10), step(20))
    write_log(tmp_path, "b", ["a"], {"first_step": 0}, {"event": "error", "message": "no"})
    write_log(tmp_path, "c", ["a"], *old)
    write_log(tmp_path, "new", ["a"], *old, {"first_step": 5, "unix_time": 105})
    texts = set(report(tmp_path, ".").texts)
    assert {"not finished", "20.0 s", "b failed: no", "new joined"} <= texts
    assert not {"a was lost", "11.00%"} & texts


def test_report_refuses_what_it_cannot_read_and_overwrites_only_its_own(tmp_path):
    assert "no log of a peer" in refusal("rumor", "report", tmp_path, cwd=tmp_path)
    write_log(tmp_path / "new", "a", [], {"first_step": 0, "format": 2})
    assert "of a later Rumor" in refusal("rumor", "report", "new", cwd=tmp_path)
    shutil.copytree(ROOT / "tests/fixtures/results-v1", tmp_path / "run")
    assert "overwrite" in refusal("rumor", "report", "run", "-o", "run/summary.json", cwd=tmp_path)
    assert report(tmp_path, "run").texts == report(tmp_path, "run").texts


def test_topology_draws_an_svg_and_leaves_its_file_alone(tmp_path):
    file = ROOT / "examples/cluster.yaml"
    shutil.copy(file, tmp_path)
    printed = run("rumor", "topology", "--svg", "cluster.yaml", cwd=tmp_path).stdout
    run("rumor", "topology", "cluster.yaml", "--svg", "g.svg", cwd=tmp_path)
    assert (tmp_path / "g.svg").read_text() == printed
    assert (tmp_path / "cluster.yaml").read_text() == file.read_text()
    svg = ET.fromstring(run("rumor", "topology", "--graph", "torus", "-n", 12, "--svg").stdout)
    assert len(svg.findall(".//{*}line")) == 24
    assert len({(it.get("cx"), it.get("cy")) for it in svg.findall(".//{*}circle")}) == 12
