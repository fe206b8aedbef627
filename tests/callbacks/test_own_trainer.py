import copy

import lightning
import nets
import numpy as np
import pytest
import reference
import torch
from helpers import QUIET, ROOT, Listened, close, same_results
from processes import Forked, values_of
from torch.utils._python_dispatch import TorchDispatchMode

from invariscope import InputError, Notice
from invariscope.callbacks import CorrelationCallback, InvarianceCallback, VarianceCallback
from invariscope.config.measures import named_measures
from invariscope.engine import FeatureMapVariance, FrozenBackbone, PairInvariance, PearsonMatrix
from invariscope.engine.memory import with_float64
from invariscope.engine.precision import float32_precision
from invariscope.models import find_layers


def test_the_released_example_of_a_training_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = (ROOT / "tests/training_loop.py").read_text()
    example = {"__name__": "example"}
    exec(code, example)
    history = [row for row in example["invariance"].history if (row["features"], row["layer"]) == ("pooled", "3")]
    assert [row["epoch"] for row in history] == [0, 1, 2]
    assert history[0]["mean"] != history[2]["mean"]
    with torch.no_grad():
        last = example["network"][:4].double()(example["probe_images"].double())
    expected = reference.invariance(np.corrcoef(reference.features(last, "pooled")), example["probe_labels"].tolist())
    close([history[-1][name] for name in ("mean", "sem", "ci_low", "ci_high")], expected)
    close(example["trainer"].callback_metrics["invariance/pooled/3"], expected[0])


def loop(module, images, callbacks):
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(images, torch.arange(len(images)) % 2), batch_size=4
    )
    lightning.Trainer(accelerator="cpu", callbacks=callbacks, logger=False).test(module, loader, verbose=False)


def test_matrices_and_variance_in_a_test_loop():
    module, images = Listened(), torch.randn(7, 3, 16, 16)
    layers = find_layers(module.network, (16, 16), ["conv1", "head"])
    matrices = CorrelationCallback(module.network, layers, n_images=7, features=["raw"])
    variance = VarianceCallback(module.network, layers, n_images=7)
    loop(module, images, [matrices, variance])
    expected = nets.cnn_activations(nets.cnn(), images.double())
    for name in ("conv1", "head"):
        close(matrices.matrices["raw", name], np.corrcoef(expected[name].flatten(1)))
    value = pytest.approx(reference.variance(expected["conv1"]))
    assert variance.history == [
        {"epoch": 0, "step": 0, "stage": "test", "layer": "conv1", "depth": 0, "variance": value}
    ]
    assert not module.network.conv1._forward_hooks


@pytest.mark.parametrize(("count", "side", "cause"), [(6, 16, "exactly once"), (8, 16, "More than"), (7, 20, "size")])
def test_a_loader_that_does_not_match_is_refused(count, side, cause):
    module = Listened()
    callback = InvarianceCallback(module.network, find_layers(module.network, (16, 16)), n_images=7, n_categories=2)
    with pytest.raises(InputError, match=cause):
        loop(module, torch.randn(count, 3, side, side), [callback])


def test_a_distributed_samplers_repeats_do_not_count(monkeypatch):
    rows, labels, metrics = torch.randn(5, 30), torch.tensor([0, 0, 0, 1, 1]), []
    for rank in (0, 1):
        monkeypatch.setattr("invariscope.distributed.collectives.rank", lambda rank=rank: rank)
        monkeypatch.setattr("invariscope.distributed.collectives.world_size", lambda: 2)
        metrics.append(PairInvariance(5, 2))
        for index in torch.tensor(list(torch.utils.data.DistributedSampler(range(5), 2, rank, shuffle=False))).split(2):
            metrics[-1].update(rows[index], labels[index])
    monkeypatch.undo()
    metrics[0].table += metrics[1].table
    metrics[0].store += metrics[1].store
    close(metrics[0].compute()[0, 1], reference.invariance(np.corrcoef(rows), labels.tolist())[0])


IMAGES = torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))
LOADER = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(IMAGES, torch.arange(8) % 2), batch_size=4)


def watching(network):
    return InvarianceCallback(network, find_layers(network, (16, 16), "relu2"), n_images=8, n_categories=2)


def last_is_right(callback, network):
    maps = nets.cnn_activations(network, IMAGES.double())["relu2"]
    close(
        callback.history[-1]["mean"],
        reference.invariance(np.corrcoef(reference.features(maps, "pooled")), [0, 1] * 4)[0],
    )


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
def test_a_compiled_network_or_module(whole):
    network = nets.cnn()
    module = (
        torch.compile(Listened(network), backend="eager")
        if whole
        else Listened(torch.compile(network, backend="eager"))
    )
    callback = watching(module.network)
    lightning.Trainer(max_epochs=2, callbacks=[callback], **QUIET).fit(module, LOADER, LOADER)
    assert [row["epoch"] for row in callback.history] == [0, 1]
    last_is_right(callback, network)


@pytest.mark.parametrize("how", [{"fast_dev_run": True}, {"limit_val_batches": 1}, {"limit_val_batches": 0.5}])
def test_a_limited_loop_goes_on_with_a_notice(how):
    module = Listened()
    callback = watching(module.network)
    with pytest.warns(Notice, match="4 of 8 images"):
        lightning.Trainer(max_epochs=1, callbacks=[callback], **QUIET, **how).fit(module, LOADER, LOADER)
    assert not callback.history


def test_a_loop_after_one_that_was_interrupted():
    def failing():
        yield next(iter(LOADER))
        yield torch.zeros(4, 1, 16, 16), torch.zeros(4)

    module = Listened()
    callback = watching(module.network)
    with pytest.raises(RuntimeError):
        lightning.Trainer(callbacks=[callback], **QUIET).validate(module, failing())
    lightning.Trainer(callbacks=[callback], **QUIET).validate(module, LOADER, verbose=False)
    last_is_right(callback, module.network)


def test_a_resumed_fit_has_every_epoch(tmp_path):
    for epochs, path in ((2, None), (3, tmp_path / "last.ckpt")):
        module = Listened()
        callback = watching(module.network)
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=[callback], **QUIET)
        trainer.fit(module, LOADER, LOADER, ckpt_path=path)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert [row["epoch"] for row in callback.history] == [0, 1, 2]
    last_is_right(callback, module.network)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp_notebook", "ddp_spawn"])
def test_results_come_back_from_forked_and_spawned_processes(strategy):
    def fit():
        module = Listened()
        callback, layers = watching(module.network), find_layers(module.network, (16, 16), "conv1")
        matrices = CorrelationCallback(module.network, layers, n_images=8, features=["raw"])
        trainer = lightning.Trainer(max_epochs=2, devices=2, strategy=strategy, callbacks=[callback, matrices], **QUIET)
        trainer.fit(module, LOADER, LOADER)
        close(matrices.matrices["raw", "conv1"], np.corrcoef(module.network.conv1(IMAGES).detach().flatten(1)))
        last_is_right(callback, module.network)
        return [row["epoch"] for row in callback.history]

    assert values_of([Forked(fit)]) == [[0, 1]]


@pytest.mark.slow
def test_a_copy_of_a_callback_gets_its_own_results_from_other_processes():
    def validate():
        module = Listened()
        original = watching(module.network)
        module, copied = copy.deepcopy((module, original))
        lightning.Trainer(devices=2, strategy="ddp_notebook", callbacks=[copied], **QUIET).validate(module, LOADER)
        return len(original.history), len(copied.history)

    assert values_of([Forked(validate)]) == [(0, 1)]


@pytest.mark.parametrize("width", [30, 9000])
def test_a_metric_after_loading_its_state_and_after_to_float16(width):
    rows, labels = torch.randn(6, width), torch.arange(6) % 2
    for build, more in (
        (lambda: PearsonMatrix(6), ()),
        (lambda: PairInvariance(6, 2), (labels,)),
        (lambda: FeatureMapVariance(6), ()),
    ):
        whole, first, second = build(), build(), build()
        values = rows[:, :, None]
        whole.update(values, *more)
        first.update(values[:4], *(each[:4] for each in more))
        first.persistent(True)
        second.load_state_dict(first.state_dict())
        for metric in (second.to(torch.float16), first):
            metric.update(values[4:], *(each[4:] for each in more))
            close(metric.compute(), whole.compute(), 1e-7)


def test_categories_on_another_device_and_a_device_without_float64(monkeypatch):
    metric = PairInvariance(4, 2)
    metric.update(torch.randn(4, 5, device="meta"), torch.arange(4) % 2, torch.arange(4))
    assert metric.store.is_meta
    assert with_float64(torch.device("mps")) == torch.device("cpu")

    class OnMps(torch.Tensor):
        """Stands in for a tensor on Apple's GPU, which can only be looked at or moved."""

        device = torch.device("mps")

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func.__name__ == "to" and args[1] == torch.device("cpu"):
                return args[0].as_subclass(torch.Tensor)
            assert func.__name__ in ("__get__", "__len__", "flatten", "as_subclass"), func
            return super().__torch_function__(func, types, args, kwargs)

    rows, metric = torch.randn(4, 5), PearsonMatrix(4)
    metric.update(rows.as_subclass(OnMps))
    close(metric.compute(), np.corrcoef(rows), 1e-6)


@pytest.mark.parametrize("setting", ["", "cuda.matmul", "cudnn", "cudnn.conv", "mkldnn.matmul", "legacy"])
def test_the_callers_precision_is_overridden_and_then_restored(setting, run):
    parts = [eval(f"torch.backends.{name}") for name in ("cuda.matmul", "cudnn.conv", "mkldnn.matmul")]
    own = eval(f"torch.backends.{setting}".rstrip(".")) if setting != "legacy" else torch.backends
    with float32_precision("ieee"):  # which also undoes what this test sets
        before = own.fp32_precision
        try:
            if setting == "legacy":
                torch.set_float32_matmul_precision("medium")
            else:
                own.fp32_precision = "bf16" if "mkldnn" in setting else "tf32"
            callers = [part.fp32_precision for part in parts]
            with float32_precision("ieee"):
                assert [part.fp32_precision for part in parts] == ["ieee"] * 3
            assert len(run(model=nets.cnn(), size=16, per_category=2, layers="pool").invariance) == 2
            assert [part.fp32_precision for part in parts] == callers
        finally:
            own.fp32_precision = before
            torch.backends.cudnn.rnn.fp32_precision = "tf32"


class Fitted(Listened):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def loader_of(count, **options):
    dataset = torch.utils.data.TensorDataset(torch.rand(count, 3, 8, 8), torch.arange(count) % 4)
    return torch.utils.data.DataLoader(dataset, 8, **options)


@pytest.mark.parametrize("options", [{}, {"num_sanity_val_steps": 0, "check_val_every_n_epoch": 2}])
def test_a_loader_that_drops_images_is_refused_before_the_first_training_step(options):
    module = Fitted()

    def fit(loader):
        callback = InvarianceCallback(module.network, find_layers(module.network, (8, 8)))
        fit.trainer = lightning.Trainer(callbacks=[callback], **QUIET | {"max_epochs": 2} | options)
        fit.trainer.fit(module, loader_of(16), loader)
        return callback.history[-1]["n_images"]

    with pytest.raises(InputError, match="drop_last=False"):
        fit(loader_of(20, drop_last=True))
    assert fit.trainer.global_step == 0
    assert (fit(loader_of(20)), fit(loader_of(16, drop_last=True))) == (20, 16)


@pytest.mark.parametrize("kind", [InvarianceCallback, CorrelationCallback])
def test_stacked_views_are_refused_with_both_batch_sizes(kind):
    class Contrastive(Listened):
        def validation_step(self, batch):
            self.network(torch.cat([batch[0], batch[0].flip(3)]))

    module = Contrastive()
    trainer = lightning.Trainer(callbacks=[kind(module.network, find_layers(module.network, (8, 8)))], **QUIET)
    with pytest.raises(InputError, match="got 16 images for a batch of 8"):
        trainer.validate(module, loader_of(24), verbose=False)


class Splitting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 6, 3)

    def forward(self, images):
        return torch.cat([self.conv(part) for part in images.split(4)])


def test_a_network_that_splits_its_batch_is_refused_unless_the_batch_is_small(run, photos):
    how = {"model": Splitting(), "size": 8, "layers": "conv", "stimuli": photos}
    with pytest.raises(InputError, match=r"got 4 images for a batch of 8(.|\n)*batch.size"):
        run(**how, batch_size=8)
    same_results(run(**how, batch_size=4), run(**how, batch_size=1))
    with pytest.raises(InputError, match="got 4 images for a batch of 5"):
        FrozenBackbone(Splitting(), size=8, layers="conv").features(torch.rand(5, 3, 8, 8), "conv")


def test_no_accumulator_adds_into_a_strided_view(run, photos):
    """In deterministic mode, CUDA would copy all of that view in each batch."""
    targets = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, kinds, args=(), kwargs=None):
            if func.overloadpacket.__name__ in ("index_add_", "index_copy_", "index_put_"):
                targets.append(args[0].is_contiguous())
            return func(*args, **(kwargs or {}))

    with Watch():
        PearsonMatrix(8).update(torch.rand(4, 2**14))
        run(model=nets.cnn(), size=48, stimuli=photos, layers="relu1", measures=named_measures(), no_figures=True)
    assert len(targets) > 10
    assert all(targets)
