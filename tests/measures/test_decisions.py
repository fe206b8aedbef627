"""The measure `decisions`, against a float64 softmax of the network's own outputs."""

import lightning
import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, LABELS, QUIET, close
from scipy.special import softmax
from scipy.stats import binomtest

import invariscope
from invariscope import InputError, Notice
from invariscope.callbacks import DecisionsCallback, FigureCallback, FigureLogger
from invariscope.config.transforms import views_of
from invariscope.engine import FrozenBackbone
from invariscope.measures.decisions.classes import read_classes
from invariscope.stimuli import StimulusModule
from invariscope.stimuli.views import Viewer

TRANSFORMS = ["shift:2,5", "flip", "noise:0.3"]
CLASSES = {"a": [0, 1, 2], "b": [3], "c": [4, 8], "d": [6, 7]}  # the output 5 has no class


def classifier(gain=1.0):
    """Its decisions differ from picture to picture."""
    torch.manual_seed(3)
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(4 * 14 * 14, 9)
    layers[-1].weight.data *= 5 * gain
    return torch.nn.Sequential(*layers)


@pytest.fixture
def table(tmp_path):
    rows = [f"{name},{index}" for name, outputs in CLASSES.items() for index in outputs]
    (tmp_path / "classes.csv").write_text("\n".join(["class,index", *rows]))
    return tmp_path / "classes.csv"


def expected(photos, aggregate, transforms=TRANSFORMS):
    """Each class's probability, as (1 + views, images, classes)."""
    network = FrozenBackbone(classifier(), size=16, layers=["logits"])
    images = torch.cat([batch.images for batch in StimulusModule(photos, network.preprocessing).test_dataloader()])
    viewer = Viewer(views_of(transforms), "mirror", 0)
    shown = [images, *(viewer(images, range(len(images)), n) for n in range(len(viewer.views)))]
    outputs = softmax(np.array([network(each)["logits"].double() for each in shown]), -1)
    return np.stack([getattr(np, aggregate)(outputs[..., indices], -1) for indices in CLASSES.values()], -1)


def check(decisions, accuracy, probabilities):
    chosen = np.array(list(CLASSES))[probabilities.argmax(-1)]
    assert len(set(chosen.ravel())) > 2
    assert decisions["decision"].tolist() == chosen.ravel().tolist()
    close(decisions["probability"], probabilities.max(-1).ravel())
    hits = (chosen == LABELS).sum(1)
    close(accuracy["accuracy"], hits / 11, 1e-12)
    close(accuracy[["ci_low", "ci_high"]], [binomtest(k, 11).proportion_ci(method="wilson") for k in hits], 1e-9)
    close(accuracy["consistency"], (chosen == chosen[0]).mean(1), 1e-12)
    assert accuracy["consistency"].min() < 1
    assert accuracy["transform"].tolist()[:2] == ["none", "shift"]


@pytest.mark.parametrize(
    ("aggregate", "ranks"), [("mean", 1), ("sum", 1), ("max", 1), pytest.param("mean", 2, marks=pytest.mark.slow)]
)
def test_decisions_accuracy_and_consistency(run, photos, table, aggregate, ranks):
    how = {"classes": table, "aggregate": aggregate, "transforms": TRANSFORMS, "ranks": ranks, "no_figures": True}
    results = run(model=classifier(), size=16, stimuli=photos, measures="decisions", batch_size=4, **how)
    check(results.decisions, results.accuracy, expected(photos, aggregate))
    assert [(results.path / f"{name}.csv").read_text().split("\n")[0] for name in ("decisions", "accuracy")] == [
        "model,id,transform,level,decision,probability",
        "model,transform,level,accuracy,ci_low,ci_high,consistency,n_images",
    ]


def test_the_callback_equals_the_reference_and_draws(photos, table, tmp_path):
    model = FrozenBackbone(classifier(), size=16, layers=["logits"])
    callback = DecisionsCallback(classes=table, transforms=TRANSFORMS)
    trainer = lightning.Trainer(callbacks=[callback, FigureCallback()], **QUIET | {"logger": FigureLogger(tmp_path)})
    (logged,) = trainer.test(model, StimulusModule(photos, model.preprocessing, batch_size=5), verbose=False)
    check(callback.decisions, pd.DataFrame(callback.history), expected(photos, "mean"))
    assert logged["decisions/logits/accuracy"] == pytest.approx(callback.history[0]["accuracy"])
    assert list(tmp_path.rglob("consistency-curves*"))


def test_an_extension_by_a_transform_has_the_originals_once(run, photos, table):
    first = run(
        model=(model := classifier()), label="m", size=16, stimuli=photos, classes=table, transforms="shift:2,5"
    )
    results = run(model=model, label="m", out=first.path, extend=True, transforms=TRANSFORMS[1:])
    check(results.decisions, results.accuracy, expected(photos, "mean"))


def test_classes_stay_apart_when_an_unlisted_output_takes_all_the_probability(run, photos, table):
    network = classifier()
    network[-1].bias.data[5] = 5000
    results = run(model=network, size=16, stimuli=photos, measures="decisions", classes=table)
    chosen = np.array(list(CLASSES))[expected(photos, "mean")[0].argmax(-1)]
    assert results.decisions["decision"].tolist() == chosen.tolist()
    assert not results.decisions["probability"].any()


def test_without_classes_outputs_are_called_by_their_indices(run, photos):
    with pytest.warns(Notice, match="no accuracy.*Name the outputs"):
        results = run(model=classifier(), size=16, stimuli=photos, measures="decisions")
    assert results.accuracy["accuracy"].isna().all()
    assert "decisions.csv" in results.answer[0]
    images = np.random.default_rng(0).integers(0, 256, (13, 16, 16, 3), np.uint8)
    chosen = run(model=classifier(), size=16, stimuli=images, measures="decisions").decisions["decision"].tolist()
    labels = [*chosen[:4], *range(9)]  # every output's number is a category
    results = run(model=classifier(), size=16, stimuli=images, labels=labels, measures="decisions")
    assert results.accuracy["accuracy"].tolist() == [np.mean(np.equal(labels, chosen))]


def test_outputs_that_are_not_finite_give_no_decision(run, table):
    class Fails(torch.nn.Module):
        def forward(self, images):
            return images / (images.flatten(1).std(1) > 1e-3)[:, None, None, None]

    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    images[1] = 255
    how = {"model": torch.nn.Sequential(Fails(), classifier()), "size": 16, "stimuli": images, "labels": list("abcd")}
    how |= {"measures": "decisions", "classes": table, "mean": 0, "std": 1}
    with pytest.warns(Notice, match="not finite have no decision"):
        results = run(**how)
    assert results.decisions["decision"].isna().tolist() == [False, True, False, False]
    assert results.accuracy["accuracy"].isna().all()
    assert run(**how, nan="omit").accuracy["n_images"].tolist() == [3]


def test_adding_decisions_changes_no_other_table(run, photos):
    how = {"model": CNN, "size": 16, "stimuli": photos, "layers": ["relu1", "pool"], "transforms": "flip"}
    measures = ["invariance", "correlation", "variance", "channels"]
    plain, both = run(**how, measures=measures), run(**how, measures=[*measures, "decisions"])
    assert len(names := [path.name for path in plain.path.glob("*.csv")]) > 6
    assert all((plain.path / name).read_bytes() == (both.path / name).read_bytes() for name in names)
    (model,) = both.info["plan"].values()
    assert model["passes"] == 1


def test_a_network_without_logits_is_skipped_or_refused(run, photos):
    headless = {"model": nets.cnn()[:-3], "label": "headless"}
    how = {"size": 16, "stimuli": photos, "measures": ["invariance", "decisions"]}
    with pytest.raises(InputError, match=r"headless has no layer logits(.|\n)*leave decisions out"):
        run(**headless, **how)
    with pytest.warns(Notice, match="headless has no layer logits"):
        results = run(models=[headless, {"model": CNN, "label": "whole"}], **how)
    assert set(results.decisions["model"]) == {"whole"}
    assert len(set(results.invariance["model"])) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imagenet16", "1,000 outputs, and this one has 9"),
        ("ImageNet", "1,000 outputs, and this one has 9"),
        ("imagenet61", "there is no file"),
        ("class,index\na,1\nb,9", "names the output 9.*count from 0 to 8"),
        ("class,index\na,1\nb,-1", "line 3: the index '-1'"),
        ("class,index\na,1\nb,1", "output 1 is both a and b"),
        ("class,index\na,1\na,2", "one class"),
        ("class,index\ncat,1\nCat,2", "only in their typing"),
        ("class,index\ncat,1\ncat.,2", "only in their typing"),
        ("a,1\nb,2", "columns class and index"),
    ],
)
def test_classes_that_do_not_fit_are_refused(run, photos, table, text, message):
    table.write_text(text)
    with pytest.raises(InputError, match=message):
        run(model=classifier(), size=16, stimuli=photos, classes=table if "," in text else text)


def test_a_table_of_classes_as_a_spreadsheet_saves_it(table, tmp_path):
    rows = [f"{index}.0;{name};" for name, outputs in CLASSES.items() for index in outputs]
    (tmp_path / "saved.csv").write_text(
        "\r\n".join(["My classes", "", "Index;Class;", *rows, rows[0], ";;"]), "utf-8-sig"
    )
    assert read_classes(tmp_path / "saved.csv") == read_classes(table) == (CLASSES, None)


def test_the_built_in_classes(shared):
    published = pd.read_csv(shared / "behaviour/classes.csv").groupby("class")["index"].apply(sorted)
    assert read_classes("imagenet16").outputs == published.to_dict()
    assert read_classes("imagenet").outputs["n01443537"] == [1]


def test_numbered_categories_name_outputs_only_if_there_are_as_many(run, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (18, 16, 16, 3), np.uint8)
    how = {"model": classifier(), "size": 16, "stimuli": images, "measures": "decisions"}
    assert run(**how, labels=np.arange(18) % 9).accuracy["accuracy"].notna().all()
    with pytest.warns(Notice, match="3 numbered labels.*since it has 9.*classes"):
        few = run(**how, labels=np.arange(18) % 3)
    assert few.accuracy["accuracy"].isna().all()
    with pytest.raises(InputError, match="3 numbered labels"):
        invariscope.behaviour(few, out=tmp_path / "out")
    (tmp_path / "classes.csv").write_text("class,index\n0,6\n1,7\n2,8")
    named = run(**how, labels=np.arange(18) % 3, classes=tmp_path / "classes.csv")
    close(named.accuracy["accuracy"], np.mean(named.decisions["decision"].astype(int) == np.arange(18) % 3))


def test_an_embedding_keeps_the_name_logits_and_gives_no_decisions(run, photos, tmp_path):
    tower = {"model": "timm/vit_base_patch32_clip_224.openai", "weights": "random", "size": 32, "layers": "logits"}
    args = {"depth": 1, "embed_dim": 24}
    how = {"models": [tower | {"args": args}], "stimuli": photos, "per_category": 1, "no_figures": True}
    with pytest.raises(InputError, match="embedding and has no classifier"):
        run(**how, measures="decisions")
    assert {key.layer for key in run(**how, measures="correlation").keys()} == {"logits"}  # noqa: SIM118
    assert invariscope.metamers(**how, steps=1, out=tmp_path / "grown").metamers["same_label"].isna().all()
    tuned = how | {"models": [tower | {"args": args | {"num_classes": 4}}]}
    assert len(run(**tuned, measures="decisions").decisions) == 4


def test_the_numbers_of_ones_own_loader_stand_for_named_classes(tmp_path):
    images, labels = torch.rand(12, 3, 16, 16), torch.arange(12) % 2
    dataset = torch.utils.data.TensorDataset(images, labels)

    def accuracy(rows, **options):
        (tmp_path / "classes.csv").write_text("class,index\n" + rows)
        callback = DecisionsCallback(classes=tmp_path / "classes.csv", **{"n_categories": 2} | options)
        model = FrozenBackbone(classifier(), size=16, layers=["logits"])
        lightning.Trainer(callbacks=[callback], **QUIET).test(
            model, torch.utils.data.DataLoader(dataset, 4), verbose=False
        )
        return callback.history[0]["accuracy"], np.mean((callback.decisions["decision"] == "dog") == labels.numpy())

    close(*accuracy("cat,0\ndog,1"))
    with pytest.raises(InputError, match="categories="):
        accuracy("dog,1\ncat,0")
    close(*accuracy("dog,1\ncat,0", categories=["cat", "dog"]))
    dataset.classes = ["dog", "cat"]
    found, of_sorted = accuracy("cat,0\ndog,1")
    close(found, 1 - of_sorted)
    close(accuracy("cat,0\ndog,1", n_categories=None)[0], found)
    with pytest.raises(InputError, match="from 0 to 1, and 1 were named"):
        accuracy("cat,0\ndog,1", categories=["cat"])
    dataset.target_transform = lambda number: 1 - number
    with pytest.raises(InputError, match="categories="):
        accuracy("cat,0\ndog,1")
