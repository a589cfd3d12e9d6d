import pytest

from harness import Processes, write_idx


@pytest.fixture
def processes():
    with Processes() as started:
        yield started


@pytest.fixture
def job(tmp_path):
    """A job that takes a moment."""
    write_idx(tmp_path / "bars")
    path = tmp_path / "job.yaml"
    path.write_text(
        "model: {kind: mlp, hidden: [16]}\n"
        "data: {path: bars}\n"
        "optimizer: {kind: sgd, lr: 0.02, momentum: 0.9}\n"
        "batch_size: 16\n"
        "steps: 30\n"
    )
    return path
