"""What a run measures, and a folder of finished runs, so that a benchmark can stop and go on."""

import hashlib
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

Run = TypeVar("Run")


@dataclass(frozen=True)
class Result:
    losses: list[float]  # The held-out loss of the peers' mean, at evenly spaced steps.
    bits: float  # A peer's upload, per parameter and step.
    seconds: list[float] = field(default_factory=list)  # When the peers reached those steps.

    @property
    def loss(self) -> float:
        return self.losses[-1]


def measure_once(folder: Path, measure: Callable[[Run], Result], run: Run) -> Result:
    path = folder / f"{hashlib.sha256(repr(run).encode()).hexdigest()[:16]}.json"
    if path.exists():
        print(f"Reusing {path}. Delete it to measure again.", file=sys.stderr)
        return Result(**json.loads(path.read_text())["result"])
    result = measure(run)
    print(f"{run}: {result.loss:.4f}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"run": repr(run), "result": asdict(result)}))
    return result


def show_losses(results: list[Result]) -> str:
    """The mean, and each seed's loss."""
    mean = f"{statistics.mean(it.loss for it in results):.3f}"
    return (
        mean if len(results) == 1 else f"{mean} ({', '.join(f'{it.loss:.3f}' for it in results)})"
    )
