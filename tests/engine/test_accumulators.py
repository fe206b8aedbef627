import numpy as np
import pytest
import reference
import torch
from helpers import close
from hypothesis import given
from hypothesis import strategies as st

from invariscope import InputError
from invariscope.callbacks.stream import Feed, Stream
from invariscope.callbacks.watched import Watched
from invariscope.engine import FeatureMapVariance, PairInvariance, PearsonMatrix
from invariscope.engine.sizes import CHUNK
from invariscope.measures.base import make_measure
from invariscope.models.descriptions import Layer, Layout, Point
from invariscope.stimuli.batches import Batch, batches_of_rank

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=cuda)]


@st.composite
def streams(draw):
    """Rows with a shared part, any offset and any scale, in unequal categories and a shuffled order."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.integers(2, 9), min_size=2, max_size=5))
    width = draw(st.sampled_from([3, 17, 256, 4099, 9001, CHUNK + 5]))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = rng.normal(size=(len(labels), width)) + draw(st.sampled_from([0, 1, 30])) * rng.normal(size=width)
    rows = np.maximum(rows, 0) if width > 17 and draw(st.booleans()) else rows
    rows = (rows + draw(st.sampled_from([0, 5, 1e5]))) * draw(st.sampled_from([1e-25, 1, 1e20]))
    batches = torch.tensor(rng.permutation(len(labels))).split(draw(st.integers(1, 12)))
    return torch.tensor(rows, dtype=torch.float32), torch.tensor(labels), batches


def expected_pairs(rows, labels):
    return list(reference.pairs(np.corrcoef(rows.double()), labels.tolist()).values())


def above(matrix):
    return matrix.cpu()[*np.triu_indices(len(matrix), 1)]


@pytest.mark.parametrize("device", DEVICES)
@given(streams())
def test_matrix(device, stream):
    rows, _, batches = stream
    metric = PearsonMatrix(len(rows))
    for index in batches:
        metric.update(rows[index].to(device), index.to(device))
    close(metric.compute().cpu(), np.corrcoef(rows.double()), 2e-6)


@pytest.mark.parametrize("device", DEVICES)
@given(streams(), st.sampled_from([torch.float32, torch.float64]))
def test_invariance_from_sums(device, stream, dtype):
    rows, labels, batches = stream
    metric = PairInvariance(len(rows), int(labels.max()) + 1, dtype=dtype)
    for index in batches:
        metric.update(rows[index].to(device), labels[index].to(device), index.to(device))
    close(above(metric.compute()), expected_pairs(rows, labels), 2e-6)


@given(streams(), st.floats(0.01, 0.99))
def test_ranges_of_features_add_up(stream, share):
    rows, _, batches = stream
    cut, total = 1 + int(share * (rows.shape[1] - 1)), 0
    for span in ((0, cut), (cut, rows.shape[1])):
        metric = PearsonMatrix(len(rows), span=span)
        for index in batches:
            metric.update(rows[index], index)
        products, mean, norm = metric.partial()
        total += products
    exact = rows.double().numpy()
    close(total, np.corrcoef(exact), 2e-6)
    np.testing.assert_allclose(norm, exact.std(1) * exact.shape[1] ** 0.5, rtol=1e-6)
    close((mean.numpy() - exact.mean(1)) / exact.std(1), 0, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@given(streams(), st.integers(1, 3))
def test_variance(device, stream, channels):
    rows, _, batches = stream
    values = rows[:, :, None] * torch.arange(1, channels + 1)
    metric = FeatureMapVariance(len(rows))
    for index in batches:
        metric.update(values[index].to(device), index.to(device))
    assert float(metric.compute()) == pytest.approx(reference.variance(values), rel=2e-6, abs=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [4, 8, 40, 300])
@pytest.mark.parametrize("ink", [0.5, 1e-2, 1e-3])
def test_rows_of_two_values_whose_products_all_round_one_way(device, count, ink):
    rng = np.random.default_rng(count)
    drawn = (rng.random(60_000) < ink) & (rng.random((count, 60_000)) < rng.uniform(0.9, 1, (count, 1)))
    rows = torch.tensor(drawn * rng.uniform(1, 2, (count, 1)), dtype=torch.float32)
    labels = torch.arange(count) % 2
    matrix, sums = PearsonMatrix(count), PairInvariance(count, 2, dtype=torch.float32)
    variance = FeatureMapVariance(count)
    matrix.update(rows.to(device))
    sums.update(rows.to(device), labels.to(device))
    variance.update(rows[:, :, None].to(device))
    close(matrix.compute().cpu(), np.corrcoef(rows.double()))
    close(above(sums.compute()), expected_pairs(rows, labels))
    assert float(variance.compute()) == pytest.approx(reference.variance(rows[:, :, None]), rel=1e-5, abs=0)


def test_many_images_cross_the_strips_of_the_matrix():
    rows = torch.randn(2100, 40, generator=torch.Generator().manual_seed(0))
    metric = PearsonMatrix(len(rows))
    metric(rows)
    close(metric.compute(), np.corrcoef(rows.double()), 1e-6)


@pytest.mark.parametrize("value", [0.0, 0.1, 100 / 255, -3e7, torch.nan, torch.inf])
@pytest.mark.parametrize("width", [12, CHUNK + 77])
def test_an_undefined_row_spoils_only_itself(value, width):
    rows, labels = torch.randn(6, width, generator=torch.Generator().manual_seed(0)), torch.arange(6) // 2
    rows[1, slice(None) if np.isfinite(value) else 5] = value
    matrix, sums = PearsonMatrix(6), PairInvariance(6, 3)
    matrix.update(rows)
    sums.update(rows, labels)
    good = [0, 2, 3, 4, 5]
    assert matrix.undefined() == sums.undefined() == [1]
    assert matrix.compute()[1].isnan().all()
    assert matrix.compute()[:, 1].isnan().all()
    assert sums.compute()[0].isnan().all()
    close(matrix.compute()[good][:, good], np.corrcoef(rows[good].double()))
    close(sums.compute()[1, 2], expected_pairs(rows[2:], labels[2:])[0])


def test_a_row_that_differs_in_one_last_bit_has_a_correlation():
    rows = torch.ones(2, 1000)
    rows[:, 7] = torch.nextafter(torch.tensor(1.0), torch.tensor([2.0, 0.0]))
    metric = PearsonMatrix(2)
    metric.update(rows)
    close(metric.compute()[0, 1], -1)


@pytest.mark.parametrize("index", [[0, 1, 1], [0, 2, -1], [0, 1, 7]])
def test_each_image_must_come_once(index):
    metric = PearsonMatrix(3)
    metric.update(torch.randn(3, 5), torch.tensor(index))
    with pytest.raises(InputError, match="exactly once"):
        metric.compute()


def test_a_category_out_of_range_is_refused():
    metric = PairInvariance(4, 2)
    metric.update(torch.randn(4, 5), torch.tensor([1, 1, 2, 2]))
    with pytest.raises(InputError, match="from 0 to 1"):
        metric.compute()


def test_autocast_inference_mode_and_reset_change_nothing():
    rows = torch.randn(40, 9000, generator=torch.Generator().manual_seed(0))
    before, metric = rows.clone(), PearsonMatrix(40)
    metric.update(rows[:5] * 3)
    metric.reset()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        metric.update(rows[:20])
    with torch.autocast("cpu", torch.bfloat16):
        metric.half().update(rows[20:])
        close(metric.compute(), np.corrcoef(rows.double()), 1e-6)
    assert torch.equal(rows, before)


def stream_one_batch(device):
    """All three accumulators and every kind of features, through the callback's own hook."""
    network = torch.nn.Identity()
    layer = Layer("tokens", Point(""), Layout("NTC", 2, 0, tokens=True), (1, 700, 400))
    metrics = {"correlation": lambda: PearsonMatrix(4), "invariance": lambda: PairInvariance(4, 2)}
    fed = [
        Feed(make_measure(name), layer, kind, metrics[name]()) for kind in ("pooled", "raw", "cls") for name in metrics
    ]
    fed.append(Feed(make_measure("variance"), layer, "", FeatureMapVariance(4)))
    stream, index = Stream(Watched(network, [layer], token_norm=True), fed), torch.arange(4, device=device)
    stream.feed(layer, Batch(index, index // 2, index), torch.randn(4, 700, 400, device=device))
    return [state for feed in fed for state in feed.accumulator.metric_state.values()]


def test_no_update_reads_a_value_back():
    with pytest.raises(RuntimeError):
        torch.ones(1, device="meta").item()
    assert all(state.is_meta and state.numel() for state in stream_one_batch("meta"))


@cuda
def test_no_update_waits_for_the_gpu():
    torch.cuda.set_sync_debug_mode("error")
    try:
        states = stream_one_batch("cuda")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(state.is_cuda for state in states)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 7))
def test_shards_cover_each_image_once_in_steps_of_one_size(count, batch_size, world):
    shares = [batches_of_rank(count, batch_size, rank, world) for rank in range(world)]
    assert sorted(row for batches in shares for batch in batches for row in batch if row >= 0) == list(range(count))
    assert len({tuple(map(len, batches)) for batches in shares}) == 1
