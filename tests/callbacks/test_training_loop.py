"""The callbacks in a training script of the user's own."""

import copy

import lightning
import nets
import numpy as np
import pytest
import reference
import timm
import torch
from helpers import QUIET, Listened, close
from torch.utils.data import DataLoader, Sampler, TensorDataset, WeightedRandomSampler

from invariscope import InputError, Notice
from invariscope.callbacks import CorrelationCallback, InvarianceCallback, ToleranceCallback
from invariscope.config.preprocessing import Preprocessing
from invariscope.language import VALUES, in_python
from invariscope.models import find_layers
from invariscope.stimuli import StimulusModule

IMAGES = torch.randn(9, 3, 16, 16, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 2, 0, 1, 2, 0, 0, 1])
DATASET = TensorDataset(IMAGES, LABELS)
LOADER = DataLoader(DATASET, batch_size=4)


def watching(network, kind=InvarianceCallback, **options):
    return kind(network, find_layers(network, (16, 16), "relu2"), **options)


def invariance_of(network, images=IMAGES, labels=LABELS):
    maps = nets.cnn_activations(copy.deepcopy(network), images.double())["relu2"]
    return reference.invariance(np.corrcoef(reference.features(maps, "pooled")), labels.tolist())[0]


class WithTeacher(Listened):
    def __init__(self):
        super().__init__()
        self.teacher = nets.cnn(width=4).requires_grad_(False)

    def validation_step(self, batch):
        self.network(batch[0]), self.teacher(batch[0])


def test_a_student_and_its_teacher_are_told_apart_by_name():
    module = WithTeacher()
    student, teacher = watching(module.network, name="student"), watching(module.teacher, name="teacher")
    trainer = lightning.Trainer(max_epochs=1, callbacks=[student, teacher], **QUIET)
    trainer.fit(module, LOADER, LOADER)
    logged = [trainer.callback_metrics[f"{name}/invariance/pooled/relu2"] for name in ("student", "teacher")]
    close(logged, [invariance_of(module.network), invariance_of(module.teacher)])
    assert abs(logged[0] - logged[1]) > 1e-4
    unnamed = [watching(module.network), watching(module.teacher, features=["pooled", "raw"])]
    with pytest.raises(InputError, match="Give each a name="):
        lightning.Trainer(callbacks=unnamed, **QUIET).validate(module, LOADER)


class OnDicts(Listened):
    def test_step(self, batch):
        self.network(batch["image"])


@pytest.mark.parametrize("category", ["label", lambda batch: batch["label"]])
def test_batches_that_are_dicts(category):
    module, loader = OnDicts(), DataLoader([{"image": image, "label": label} for image, label in DATASET], 4)
    callback = watching(module.network, category=category)
    lightning.Trainer(callbacks=[callback], **QUIET).test(module, loader, verbose=False)
    close(callback.history[0]["mean"], invariance_of(module.network))
    for options in ({}, {"n_categories": 3}, {"category": "lable"}):
        with pytest.raises(InputError, match="Pass category="):
            lightning.Trainer(callbacks=[watching(module.network, **options)], **QUIET).test(module, loader)


class OwnShuffle(Sampler):
    def __len__(self):
        return 9

    def __iter__(self):
        return iter(torch.randperm(9).tolist())


@pytest.mark.parametrize("how", [{"shuffle": True}, {"sampler": OwnShuffle()}])
def test_a_shuffled_loader_is_refused_where_the_order_matters(how):
    module, loader = Listened(), DataLoader(DATASET, 4, **how)
    invariance, matrices = watching(module.network), watching(module.network, CorrelationCallback)
    lightning.Trainer(callbacks=[invariance], **QUIET).test(module, loader, verbose=False)
    close(invariance.history[0]["mean"], invariance_of(module.network))
    module.network.register_forward_pre_hook(lambda *_: pytest.fail("a batch ran"))
    with pytest.raises(InputError, match="shuffle=False"):
        lightning.Trainer(callbacks=[matrices], **QUIET).test(module, loader)
    with pytest.raises(InputError, match="with replacement"):
        drawn = DataLoader(DATASET, 4, sampler=WeightedRandomSampler([1] * 9, 9))
        lightning.Trainer(callbacks=[invariance], **QUIET).test(module, drawn)


class OnSeveralLoaders(Listened):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.network(batch[0])


def test_probe_images_in_a_second_loader():
    module, probe = OnSeveralLoaders(), DataLoader(TensorDataset(IMAGES[:6].flip(2), LABELS[:6]), 4)
    both = [watching(module.network), watching(module.network, dataloader_idx=1, name="probe")]
    lightning.Trainer(callbacks=[*both], **QUIET).validate(module, [LOADER, probe], verbose=False)
    expected = [invariance_of(module.network), invariance_of(module.network, *probe.dataset.tensors)]
    close([callback.history[0]["mean"] for callback in both], expected)
    with pytest.raises(InputError, match="dataloader_idx=2, and this loop has 2 loaders"):
        lightning.Trainer(callbacks=[watching(module.network, dataloader_idx=2)], **QUIET).validate(
            module, [LOADER, probe]
        )


def test_a_fit_without_validation_gives_a_notice_and_a_test_may_follow():
    module = Listened()
    callback = watching(module.network)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback], **QUIET)
    with pytest.warns(Notice, match="no validation loop"):
        trainer.fit(module, LOADER)
    trainer.test(module, LOADER, verbose=False)
    close([row["mean"] for row in callback.history], [invariance_of(module.network)])


def test_two_validations_in_an_epoch_and_a_test_have_rows_of_their_own():
    module = Listened()
    callback = watching(module.network)
    trainer = lightning.Trainer(max_epochs=1, val_check_interval=2, callbacks=[callback], **QUIET)
    trainer.fit(module, DataLoader(TensorDataset(IMAGES[:8], LABELS[:8]), 2), LOADER)
    trainer.test(module, LOADER, verbose=False)
    assert [(row["step"], row["stage"]) for row in callback.history] == [(2, "validate"), (4, "validate"), (4, "test")]
    assert callback.history[0]["depth"] == find_layers(module.network, (16, 16), "relu2")[0].depth > 0


def test_tolerance_takes_the_networks_own_mean_and_std_or_refuses(run):
    torch.manual_seed(0)
    network = timm.create_model("resnet10t").eval()
    pictures = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 8), np.uint8).repeat(4, 2).repeat(4, 3)
    how = {"transforms": ["contrast:0.25"], "features": ["raw"]}
    expected = run(model=network, stimuli=pictures, size=32, layers="layer1", **how).tolerance["tolerance"]
    layers, data = find_layers(network, (32, 32), "layer1"), StimulusModule(pictures, Preprocessing((32, 32)))
    both = [
        ToleranceCallback(network, layers, torch.tensor(pictures), **how),
        ToleranceCallback(network, layers, name="data", **how),
    ]
    lightning.Trainer(callbacks=[*both], **QUIET).test(Listened(network), data.test_dataloader(), verbose=False)
    close([callback.history[0]["tolerance"] for callback in both], [expected[0]] * 2, 5e-6)
    with pytest.raises(InputError, match="Pass `mean` and `std`"):
        watching(nets.cnn(), ToleranceCallback, images=torch.rand(4, 3, 16, 16))


def test_every_flag_has_a_spelling_in_python():
    from invariscope.analysis import ANALYSES, load_analysis
    from invariscope.config import options
    from invariscope.synthesis.options import SearchOptions

    kinds = options.all_run_options(), SearchOptions, *(load_analysis(name).options for name in ANALYSES)
    flags = {name for kind in kinds for name, field in kind.model_fields.items() if field.json_schema_extra}
    assert {flag.replace("-", "_") for flag in VALUES} == flags
    assert in_python("Pass --axes unit stimulus, not --axes out or --controls.") == (
        'Pass axes=["unit", "stimulus"], not `axes` out or controls=True.'
    )
    assert in_python(text := "See `invariscope layers --model M`, a--size or srun --pty.") == text
