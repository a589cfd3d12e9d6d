"""Graphs from networkx, and many PyTorch models in one process."""

import copy
import json

import networkx as nx
import numpy as np
import pytest

import rumor
import rumor.torch
import torch
from harness import ROOT, refusal, run

WRITERS = {
    "plain": lambda graph, path: nx.write_edgelist(graph, path, data=False),
    "dicts": nx.write_edgelist,
    "weighted": nx.write_weighted_edgelist,
    "commas": lambda graph, path: nx.write_edgelist(graph, path, delimiter=","),
    "json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph), indent=1)),
    "links": lambda graph, path: path.write_text(
        json.dumps(nx.node_link_data(graph, edges="links"))
    ),
}


def weighted(graph):
    for number, (a, b) in enumerate(graph.edges):
        graph[a][b].update(weight=np.float64(0.05 + number / 1000), label="a, #1")
    return graph


GRAPHS = {
    "numbers": nx.connected_watts_strogatz_graph(13, 4, 0.5, seed=1),
    "tuples": nx.grid_2d_graph(2, 11),
    "words": nx.florentine_families_graph(),
    "weights": weighted(nx.hypercube_graph(3)),
}


def by_rank(graph):
    graph = nx.convert_node_labels_to_integers(graph, ordering="sorted")
    return {(min(a, b), max(a, b)): weight for a, b, weight in graph.edges(data="weight")}


def loaded(path):
    shown = json.loads(run("rumor", "topology", "--graph", f"{{file: {path}}}", "--json").stdout)
    edges = [tuple(map(shown["peers"].index, edge)) for edge in shown["edges"]]
    return dict(zip(edges, shown.get("weights", [None] * len(edges)), strict=True))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", GRAPHS)
def test_files_that_networkx_writes_load_to_the_same_graph(tmp_path, name, writer):
    WRITERS[writer](GRAPHS[name], tmp_path / "g")
    expected = by_rank(GRAPHS[name])
    assert loaded(tmp_path / "g") == (dict.fromkeys(expected) if writer == "plain" else expected)


def test_a_matrix_that_numpy_writes_loads_with_its_weights(tmp_path):
    graph = GRAPHS["weights"]
    matrix = nx.to_numpy_array(graph, sorted(graph))
    np.savetxt(tmp_path / "g", matrix + np.diag(1 - matrix.sum(1)), header="weights")
    assert loaded(tmp_path / "g") == by_rank(graph)


def test_weights_that_do_not_mix_are_refused_unless_ignored(tmp_path):
    nx.write_edgelist(nx.karate_club_graph(), tmp_path / "g")
    command = ["rumor", "topology", "--json", "--graph"]
    assert 'row "0" sum to 42' in refusal(*command, "{file: g}", cwd=tmp_path)
    shown = run(*command, "{file: g, weights: metropolis}", cwd=tmp_path).stdout
    assert len(json.loads(shown)["edges"]) == 78
    graph = nx.MultiGraph([(0, 1, {"weight": 3}), (0, 1, {"weight": 4}), (2, 0)])
    peers = [[it] for it in np.eye(3, dtype="f")]
    simulation = rumor.Simulation(peers, graph={"edges": graph, "weights": "metropolis"})
    assert simulation.neighbours(0) == [2, 1]


@pytest.mark.parametrize("name", GRAPHS)
def test_python_takes_a_networkx_graph(name):
    graph = GRAPHS[name]
    rows = np.eye(len(graph), dtype=np.float32)
    rumor.Simulation([[it] for it in rows], graph=graph, codec="fp32", init="keep").step()
    mixed = {(a, b): rows[a, b] for a, b in np.argwhere(np.triu(rows, 1)).tolist()}
    expected = by_rank(graph)
    assert mixed.keys() == expected.keys()
    assert all(mixed[it] == pytest.approx(expected[it]) for it in expected if expected[it])


def test_a_directed_graph_is_refused():
    with pytest.raises(rumor.InvalidArgument, match="but none back"):
        rumor.Simulation([[it] for it in np.eye(3, dtype="f")], graph=nx.cycle_graph(3, nx.DiGraph))


def test_a_dirichlet_split_deals_every_sample_once_and_is_as_skewed_as_asked():
    labels = torch.arange(3000) % 10
    purity = []
    for alpha in (0.001, 0.1, 1000):
        shards = rumor.torch.dirichlet_split(labels, 64, alpha, seed=3)
        assert torch.cat(shards).sort().values.tolist() == list(range(3000))
        purity.append(np.mean([labels[it].bincount().max() / len(it) for it in shards]))
    assert purity[0] > 0.95 > purity[1] > 0.5 > 0.15 > purity[2]


def fleet(count):
    models = [torch.nn.Linear(3, 2) for _ in range(count)]
    return models, [torch.optim.SGD(it.parameters(), 0.1, momentum=0.9) for it in models]


def test_simulated_allreduce_trains_as_one_model_on_all_batches():
    models, optimizers = fleet(4)
    one = copy.deepcopy(models[0])
    optimizer = torch.optim.SGD(one.parameters(), 0.1, momentum=0.9)
    simulation = rumor.torch.Simulation(models, optimizers, algorithm="allreduce", codec="fp32")
    for batches in torch.randn(5, 4, 8, 3):
        for model, batch in zip(models, batches, strict=True):
            model(batch).square().mean().backward()
        simulation.step()
        optimizer.zero_grad()
        one(batches).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(models[3].state_dict(), one.state_dict())


def test_a_simulation_shows_the_mean_and_follows_loaded_weights():
    models, optimizers = fleet(4)
    simulation = rumor.torch.Simulation(models, optimizers, codec="fp32")
    assert simulation.disagreement() == 0
    models[1].load_state_dict(torch.nn.Linear(3, 2).state_dict())
    mean, before = simulation.averaged_model(), simulation.disagreement()
    torch.testing.assert_close(mean.bias, (3 * models[0].bias + models[1].bias) / 4)
    for _ in range(4):
        simulation.step()
    assert 0 < simulation.disagreement() < before / 5
    simulation.average()
    torch.testing.assert_close(simulation.averaged_model().state_dict(), models[2].state_dict())
    assert simulation.stats(0)["bytes_sent"] != simulation.stats(1)["bytes_sent"]
    models[0].half()
    with pytest.raises(rumor.InvalidArgument, match="model 0 was replaced"):
        simulation.step()


def test_the_example_plots_64_peers_in_30_lines(tmp_path):
    example = ROOT / "examples/python/many_peers.py"
    assert len(example.read_text().splitlines()) <= 30
    (tmp_path / "data").symlink_to(ROOT / "data")
    short = example.read_text().replace("range(100)", "range(3)")
    run("python", "-c", short, cwd=tmp_path)
    assert (tmp_path / "many_peers.png").read_bytes().startswith(b"\x89PNG")
