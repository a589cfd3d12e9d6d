"""Peer, Simulation and Codec, in this process."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rumor
import torch


def noise(seed, shape=(50, 60)):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_peers_on_threads_give_the_bits_of_a_simulation(tmp_path, processes):
    """It would deadlock if a wait kept the GIL."""
    names = ["a", "b", "c"]
    topology = processes.topology(tmp_path / "t.yaml", names)
    real, simulated = (
        [{"w": noise(rank).T, "h": noise(rank).astype("f2")} for rank in range(3)] for _ in range(2)
    )

    # With no remainder, a peer's weights are exactly those that it has published.
    options = {"init": "keep", "remainder": "drop"}

    def gossip(rank):
        with rumor.Peer(real[rank], topology=topology, name=names[rank], **options) as peer:
            for _ in range(4):
                peer.step()
            assert (peer.rank, peer.size, peer.stats()["steps"]) == (rank, 3, 4)
            assert peer.mean([rank, 1]) == [1, 1]
            return [peer.replica(name) for name in peer.neighbours]

    replicas = list(ThreadPoolExecutor(3).map(gossip, range(3)))
    simulation = rumor.Simulation(simulated, **options)
    for _ in range(4):
        simulation.step()
    np.testing.assert_equal(real, simulated)
    left, right = replicas[0]
    np.testing.assert_equal([left["w"], right["w"]], [real[2]["w"], real[1]["w"]])
    np.testing.assert_equal(simulation.replica(0, 2), left)
    assert not left["w"].flags.writeable


def test_views_and_dlpack_tensors_are_updated_in_place():
    bases = [np.full((4, 6), rank, np.float32) for rank in range(2)]
    tensors = [torch.full((5,), rank, dtype=torch.bfloat16) for rank in range(2)]
    peers = [[base[::-1, ::2], tensor] for base, tensor in zip(bases, tensors, strict=True)]
    simulation = rumor.Simulation(peers, graph={"edges": np.array([[0, 1]])}, init="keep")
    del peers
    gc.collect()
    simulation.average()
    np.testing.assert_equal(bases[1][0], [0.5, 1, 0.5, 1, 0.5, 1])
    assert tensors[0].tolist() == [0.5] * 5
    assert simulation.stats(1)["parameters"] == 17


def test_weights_may_be_unaligned_as_those_mapped_from_a_file_are():
    def gossip(offset):
        peers = []
        for rank in range(3):
            memory = torch.frombuffer(
                bytearray(20_000), dtype=torch.float32, offset=offset, count=3000
            )
            peers.append([memory.copy_(torch.tensor(noise(rank, 3000)))])
        simulation = rumor.Simulation(peers, init="keep")
        simulation.step()
        return peers[0][0].clone()

    assert torch.equal(gossip(offset=1), gossip(offset=0))


def test_averaged_gives_bfloat16_as_float32():
    with rumor.Peer([torch.tensor([1.5, -2], dtype=torch.bfloat16), np.zeros(0, "f2")]) as peer:
        values, empty = peer.averaged()
    assert (values.dtype, values.tolist(), empty.dtype) == (np.float32, [1.5, -2], np.float16)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([np.zeros(3, np.int32)], '"0" is int32'),
        ({"w": np.frombuffer(bytes(12), np.float32)}, '"w" is read-only'),
        ([[1.0, 2.0]], "not a NumPy or DLPack array"),
        ([np.zeros(3, ">f4")], "not a NumPy or DLPack array"),
        ([np.full(3, np.nan, np.float32)], "holds NaN"),
        ([noise(0)] * 2, "shares memory"),
    ],
)
def test_an_array_that_cannot_be_updated_in_place_is_named(arrays, cause):
    with pytest.raises(ValueError, match=cause):
        rumor.Peer(arrays)


def test_mistakes_in_a_call_are_named():
    with pytest.raises(TypeError, match="Did you mean 'codec'"):
        rumor.Peer([], codek="fp32")
    with pytest.raises(TypeError, match=r"interval is 1\.5"):
        rumor.Peer([], interval=1.5)
    with pytest.raises(TypeError, match=re.escape("Write [array]")):
        rumor.Peer(noise(0))
    with pytest.raises(rumor.InvalidArgument, match="there are 0 peers"):
        rumor.Simulation([])
    with pytest.raises(rumor.InvalidArgument, match="disconnected"):
        rumor.Simulation([[], [], []], graph={"edges": [(0, 1)]})
    peer = rumor.Peer([])
    with pytest.raises(rumor.InvalidArgument, match="not a neighbour"):
        peer.replica("nobody")
    peer.close()
    peer.close()
    with pytest.raises(rumor.Error, match="closed"):
        peer.step()


def test_every_option_reaches_the_engine():
    native = {name for name in dir(rumor._core.Options) if not name.startswith("_")}
    assert native - {
        "add_codecs",
        "keep_defaults",
        "reduces_gradients",
        "use_binding_state",
    } == set(rumor.Options.__annotations__)


@pytest.mark.parametrize(("spec", "bits"), [("fp32", 32), ("minmax8", 8), ("minmax4", 4)])
def test_a_codec_packs_and_restores_an_array(spec, bits):
    codec, array = rumor.Codec(spec, seed=0), noise(0, (300, 500)).T
    payload = codec.encode(array)
    assert len(payload) == pytest.approx(array.size * bits / 8, rel=0.01)
    assert payload == codec.encode(array.astype(np.float64)) == codec.encode(torch.tensor(array))
    step = np.ptp(array) / (2**bits - 1)
    np.testing.assert_allclose(codec.decode(payload, array.shape), array, atol=step)
    assert codec.decode(bytearray(payload), array.size).shape == (array.size,)
    assert codec.decode(codec.encode([]), 0).size == 0
    with pytest.raises(ValueError, match="are not 150000 values"):
        codec.decode(payload[:-1], array.size)
