"""The option `graph`, as the text that the engine reads."""

import json
import numbers
import os
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class NetworkxGraph(Protocol):
    @property
    def nodes(self) -> Any: ...  # noqa: ANN401
    @property
    def edges(self) -> Any: ...  # noqa: ANN401
    def is_directed(self) -> bool: ...


def _label(node: object) -> object:
    if isinstance(node, tuple):
        return list(map(_label, node))
    return node if isinstance(node, numbers.Real) else str(node)


def _node_link(graph: NetworkxGraph) -> dict[str, object]:
    edges = [
        {"source": _label(a), "target": _label(b)} | ({} if weight is None else {"weight": weight})
        for a, b, weight in graph.edges(data="weight")
    ]
    nodes = [{"id": _label(node)} for node in graph.nodes]
    return {"directed": graph.is_directed(), "nodes": nodes, "edges": edges}


def _plain(item: object) -> object:
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if isinstance(item, numbers.Real) and not hasattr(item, "tolist"):
        return float(item)
    if hasattr(item, "tolist"):
        return item.tolist()
    raise TypeError(f"option graph holds {item!r}, which is neither text, a number nor a list.")


def graph_text(graph: object) -> object:
    """JSON, which is YAML. What is no map and no networkx graph stays as it is."""
    if isinstance(graph, NetworkxGraph):
        graph = _node_link(graph)
    if isinstance(graph, Mapping):
        if isinstance(edges := graph.get("edges"), NetworkxGraph):
            graph = {**graph, **_node_link(edges)}
        return json.dumps(dict(graph), default=_plain, ensure_ascii=False)
    return graph
