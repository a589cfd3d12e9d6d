"""Each codec against its rule in NumPy, and codecs that are written in Python."""

import json
import re

import numpy as np
import pytest

import rumor
from harness import run

RANDOM = np.random.default_rng(0)
BLOCK = RANDOM.standard_t(5, 2048).astype(np.float32)


def round_trip(spec, values, **options):
    codec = rumor.Codec(spec, **options)
    return codec.decode(codec.encode(values), np.shape(values))


def largest(values, count):
    return np.isin(np.arange(values.size), np.argsort(-np.abs(values), kind="stable")[:count])


def twobit(v):
    level = min(1.25 * np.abs(v).mean(), np.abs(v).max())
    return level * np.sign(v) * (np.abs(v) >= level)


def adaq(v):
    sides = [largest(np.where(side, v, 0), side.sum() // 10) for side in (v > 0, v < 0)]
    return sum(side * v[side].mean() for side in sides)


def quantile(v):
    means = np.sort(v).reshape(64, -1).mean(axis=1)
    return means[np.argsort(np.argsort(v)) // 32]


def u8bit(v):
    levels = np.abs(v).max() * np.append(0, 2.0 ** (np.arange(-126, 1) / 8))
    return np.sign(v) * levels[np.abs(np.abs(v)[:, None] - levels).argmin(axis=1)]


RULES = {
    "fp16": lambda v: v.astype(np.float16),
    "bf16": lambda v: np.ldexp(np.rint(np.frexp(v)[0] * 256) / 256, np.frexp(v)[1]),
    "twobit": twobit,
    "twobit:threshold=0.5": lambda v: 0.5 * np.sign(v) * (np.abs(v) >= 0.5),
    "sign": lambda v: np.abs(v).mean() * np.sign(v),
    "signsgd": np.sign,
    "signum": np.sign,
    "onebit": lambda v: np.where(v < 0, v[v < 0].mean(), v[v >= 0].mean()),
    "topk": lambda v: v * largest(v, 20),
    "topk:ratio=0.4": lambda v: v * largest(v, 819),
    "dgc": lambda v: v * largest(v, 20),
    "threshold:threshold=2": lambda v: v * (np.abs(v) > 2),
    "threshold:threshold=99": np.zeros_like,
    "adaq:ratio=0.1": adaq,
    "quantile": quantile,
    "u8bit": u8bit,
}


@pytest.mark.parametrize("spec", RULES)
def test_a_codec_follows_its_rule(spec):
    np.testing.assert_allclose(round_trip(spec, BLOCK), RULES[spec](BLOCK), rtol=1e-5)


# The bits of a value, the values of a block, and the bytes of its scales.
SIZES = {
    **{name: (32 // (1 + (name != "fp32")), 2048, 0) for name in ["fp32", "fp16", "bf16"]},
    **dict.fromkeys(["twobit", "terngrad"], (2, 2048, 4)),
    **dict.fromkeys(["signsgd", "signum"], (1, 2048, 0)),
    **dict.fromkeys(["natural", "u8bit"], (8, 2048, 4)),
    "minmax8": (8, 2048, 8),
    "minmax4": (4, 2048, 8),
    "sketch": (1, 2048, 0),
    "sketch:ratio=16,rows=3,estimator=fgc": (6, 2048, 0),
    "sign": (1, 2048, 4),
    "onebit": (1, 2048, 8),
    "qsgd": (8, 128, 4),
    "qsgd:levels=3": (3, 128, 4),
    "randomk": (0.32, 2048, 0),
    "quantile": (6, 65536, 0),
    "powersgd": (32 * 4 * 2000 / 1e6, 1e6, 0),
}
MILLION = RANDOM.standard_normal((1000, 1000), np.float32)


def bytes_on_the_wire(spec):
    """What one peer sends the other in a step. Under allreduce, that is one peer's payload."""
    arrays = [[np.zeros_like(MILLION)] for _ in range(2)]
    reduces = re.match("sign[su]|dgc|.*fgc", spec)
    simulation = rumor.Simulation(arrays, algorithm="allreduce" if reduces else "choco", codec=spec)
    before = simulation.stats(1)["bytes_sent"]
    if reduces:
        simulation.reduce_gradients([[MILLION.copy()] for _ in arrays])
    else:
        arrays[1][0] += MILLION
        simulation.step()
    return simulation.stats(1)["bytes_sent"] - before


@pytest.mark.parametrize("spec", SIZES)
def test_bytes_are_the_tables_bits_plus_scales(spec):
    bits, block, scales = SIZES[spec]
    assert bytes_on_the_wire(spec) == pytest.approx(1e6 * (bits / 8 + scales / block), rel=0.05)


@pytest.mark.parametrize(
    ("spec", "most"),
    [
        ("topk", 43),
        ("topk:scope=tensor", 41),
        ("topk:scope=tensor,ratio=0.0001", 48),
        ("dgc", 41),
        ("threshold:threshold=2.5", 43),
        ("adaq", 15),
    ],
)
def test_a_kept_value_takes_under_48_bits(spec, most):
    assert 8 * bytes_on_the_wire(spec) / np.count_nonzero(round_trip(spec, MILLION)) < most


def test_inceptionn_takes_the_fewest_bytes_that_keep_its_bound():
    for size, bits in [(1e-4, 2), (0.05, 10), (20, 18), (1e6, 34)]:
        values = size * RANDOM.uniform(0.5, 1, 2048).astype(np.float32)
        values[0] = 1e6
        assert len(rumor.Codec("inceptionn").encode(values)) == pytest.approx(256 * bits, abs=9)
        assert np.abs(round_trip("inceptionn", values) - values).max() < 0.001


def test_twobit_gives_mxnets_bytes():
    codec = rumor.Codec("twobit:threshold=0.5")
    assert codec.encode([0.7, -0.6, 0.1, 0.5])[5:] == b"\xe3"
    values = MILLION.ravel()[:8190]
    codes = np.append(3 * (values >= 0.5) + 2 * (values <= -0.5), [0, 0]).reshape(-1, 4)
    assert codec.encode(values)[5:] == (codes << [6, 4, 2, 0]).sum(1).astype(np.uint8).tobytes()


@pytest.mark.parametrize(
    ("spec", "gain"),
    [
        ("terngrad:clip=0", 1),
        ("terngrad", 1),
        ("qsgd", 1),
        ("qsgd:levels=1", 1),
        ("natural", 1),
        ("randomk:ratio=0.25", 4),
        ("sketch:ratio=4", 4),
    ],
)
def test_a_random_codec_is_unbiased(spec, gain):
    """Each value's mean over 4,000 draws is held against its own standard error."""
    values = np.random.default_rng(1).standard_t(3, 256).astype(np.float32)
    codec = rumor.Codec(spec, seed=7)
    draws = gain * np.array([codec.decode(codec.encode(values), 256) for _ in range(4000)], float)
    bound = 2.5 * values.std() if spec == "terngrad" else np.inf
    gaps = draws.mean(axis=0) - values.clip(-bound, bound)
    errors = draws.std(axis=0) / np.sqrt(len(draws))
    varies = errors > 1e-6
    scores = gaps[varies] / errors[varies]
    assert varies.mean() > 0.9
    assert np.abs(gaps[~varies]).max(initial=0) < 0.01
    assert np.abs(scores).max() < 5
    assert np.mean(scores**2) < 1.35


@pytest.mark.parametrize(
    "spec",
    [
        *["fp16", "bf16", "minmax8", "twobit", "terngrad", "sign", "onebit", "natural"],
        *["threshold", "quantile", "u8bit", "inceptionn", "powersgd"],
    ],
)
def test_a_constant_block_comes_back(spec):
    values = np.full((30, 70), -0.25, np.float32)
    np.testing.assert_allclose(round_trip(spec, values), values, rtol=1e-5)


def test_fp16_saturates():
    assert round_trip("fp16", [1e9, -1e9]).tolist() == [65504, -65504]


def test_terngrad_is_shrunk_for_choco():
    level = np.square(BLOCK).sum() / np.abs(BLOCK).sum()
    assert round_trip("terngrad", BLOCK, choco=True).max() == pytest.approx(level)


def test_the_fgc_sketch_is_linear_and_its_error_is_ratio_times_the_input():
    one, other = MILLION[:100].ravel(), MILLION[100:200].ravel()
    spec = "sketch:estimator=fgc"
    together = round_trip(spec, one) + round_trip(spec, other)
    np.testing.assert_allclose(round_trip(spec, one + other), together, atol=1e-4)
    assert np.square(round_trip(spec, one) - one).mean() == pytest.approx(31, rel=0.1)


def test_topk_warms_up_and_breaks_ties_by_position():
    codec = rumor.Codec("topk:ratio=0.0625,warmup=2")
    kept = [np.flatnonzero(codec.decode(codec.encode(np.ones(64)), 64)) for _ in range(3)]
    assert [it.tolist() for it in kept] == [list(range(count)) for count in (8, 4, 4)]


def test_powersgd_keeps_its_factor_and_finds_the_best_approximation():
    left, sizes, right = np.linalg.svd(MILLION[:50, :80], full_matrices=False)
    sizes[:2] *= 4
    codec = rumor.Codec("powersgd:rank=2")
    for _ in range(8):
        decoded = codec.decode(codec.encode(left * sizes @ right), (50, 80))
    np.testing.assert_allclose(decoded, left[:, :2] * sizes[:2] @ right[:2], atol=1e-3)
    np.testing.assert_array_equal(round_trip("powersgd", BLOCK), BLOCK)


def means_under_allreduce(spec, gradients_by_step):
    simulation = rumor.Simulation(
        [[np.zeros_like(it)] for it in gradients_by_step[0]], algorithm="allreduce", codec=spec
    )
    for gradients in gradients_by_step.copy():
        simulation.reduce_gradients([[it] for it in gradients])
        simulation.step()
        yield gradients[0]


GRADIENTS = MILLION[:12, :600].reshape(4, 3, 600)


def test_dgc_and_signum_keep_their_momentum():
    u, e = np.zeros((2, 3, 600), np.float32)
    for g, mean in zip(GRADIENTS, means_under_allreduce("dgc", GRADIENTS), strict=True):
        u = 0.9 * u + g
        e = e + u
        sent = np.array([largest(it, 6) for it in e])
        np.testing.assert_allclose(mean, (e * sent).mean(axis=0), atol=1e-6)
        u, e = u * ~sent, e * ~sent
    u = 0
    for g, mean in zip(GRADIENTS, means_under_allreduce("signum", GRADIENTS), strict=True):
        u = 0.9 * u + 0.1 * g
        np.testing.assert_array_equal(mean, np.sign(np.sign(u).sum(axis=0)))


def test_terngrad_can_share_the_greatest_scale():
    gradients = GRADIENTS[:1] * np.array([1, 3, 2], np.float32)[:, None]
    [mean] = means_under_allreduce("terngrad:shared=true", gradients)
    levels = 3 * mean / (2.5 * gradients[0, 1].std())
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-5)
    assert {-2, -1, 0, 1, 2} <= set(np.rint(levels))


def test_powersgd_reduces_a_mean_of_low_rank_exactly():
    mean = np.outer(BLOCK[:20], BLOCK[20:50])
    noise = GRADIENTS[0, 0].reshape(20, 30)
    [got] = means_under_allreduce("powersgd:rank=1", np.array([[mean + noise, mean - noise]]))
    np.testing.assert_allclose(got, mean, atol=1e-4)


@pytest.mark.parametrize("spec", ["randomk", "sketch"])
def test_a_sampled_gradient_keeps_its_norm_at_any_size(spec):
    for size in (1, 10, 5000):
        gradients = np.ones((300, 2, size), np.float32)
        squares = [np.square(it).mean() for it in means_under_allreduce(spec, gradients)]
        assert np.mean(squares) == pytest.approx(1, rel=0.25)


def test_alone_only_a_codec_that_steers_the_optimizer_is_applied():
    gradients = np.array([[[0.001, -0.5]]], np.float32)
    assert next(means_under_allreduce("sign", gradients)).tolist() == gradients[0, 0].tolist()
    assert next(means_under_allreduce("signsgd", gradients)).tolist() == [1, -1]


def test_averaged_changes_add_up_below_the_precision_of_16_bits():
    arrays = [[np.ones(1, np.float16)] for _ in range(4)]
    simulation = rumor.Simulation(arrays, algorithm="allreduce", codec="fp32")
    for _ in range(100):
        arrays[0][0] += 2**-10
        simulation.step()
    assert arrays[3][0] == 1 + 25 * 2**-10


def test_the_command_lists_every_codec_and_any_damage_is_refused():
    listed = json.loads(run("rumor", "codecs", "--json").stdout)
    text = run("rumor", "codecs").stdout
    assert len(listed) == 24
    assert re.search(r"\ntopk .* choco \(0.025\), allreduce +ratio=0.01,", text)
    for entry in listed:
        codec = rumor.Codec(entry["name"])
        payload = codec.encode(BLOCK[:40])
        for at in range(len(payload)):
            flipped = payload[:at] + bytes([payload[at] ^ 1 << at % 8]) + payload[at + 1 :]
            for damaged in (payload[:at], flipped):
                with pytest.raises(rumor.InvalidArgument):
                    codec.decode(damaged, 40)


class Rounded:
    def __init__(self, step=0.25):
        self.step = step

    def encode(self, values, random):
        return np.floor(values / self.step + random.random(values.size)).astype(np.int8)

    def decode(self, payload, count):
        return np.frombuffer(payload, np.int8, count) * self.step


def test_a_python_codec_takes_options_and_gossips_on_threads():
    rumor.register_codec("rounded", Rounded, gamma=0.5, block=100)
    assert np.abs(round_trip("rounded:step=0.5", BLOCK) - BLOCK).max() == pytest.approx(0.5, 0.1)
    arrays = [[it.copy(), it[:9].copy()] for it in GRADIENTS[0]]
    codec = "rounded:step=0.05; fp32 for size<10"
    simulation = rumor.Simulation(arrays, algorithm="choco", codec=codec, init="keep", threads=2)
    for _ in range(30):
        simulation.step()
    np.testing.assert_allclose(arrays[0][0], GRADIENTS[0].mean(axis=0), atol=0.1)
    with pytest.raises(rumor.InvalidArgument, match="choco or allreduce"):
        rumor.Simulation(arrays, codec="rounded")
    with pytest.raises(rumor.InvalidArgument, match="unexpected keyword argument 'size'"):
        rumor.Codec("rounded:size=1")
    with pytest.raises(rumor.InvalidArgument, match="built-in"):
        rumor.register_codec("sign", Rounded)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("method", "body", "kind", "cause"),
    [
        ("encode", lambda *_: 1 / 0, rumor.Error, "ZeroDivisionError"),
        ("encode", lambda *_: bytes(99999), rumor.Error, "the limit is"),
        ("encode", interrupt, KeyboardInterrupt, None),
        ("decode", lambda *_: [1], rumor.Error, "gave 1 values"),
        ("decode", lambda *_: [np.nan] * 600, rumor.Error, "NaN"),
    ],
)
def test_a_python_codec_that_fails_is_named(method, body, kind, cause):
    rumor.register_codec("broken", type("Broken", (Rounded,), {method: body}))
    with pytest.raises(kind, match=cause):
        list(means_under_allreduce("broken", GRADIENTS))
