"""`behaviour`: its statistics against scikit-learn and the published values, its ranking, and its refusals."""

import gzip
import itertools
from functools import partial

import numpy as np
import observers
import pandas as pd
import pytest
import studies
import torch
from helpers import close, save_images
from sklearn.metrics import cohen_kappa_score

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis.behaviour.charts import disagreement_section
from invariscope.representations.collection import Representations
from invariscope.representations.from_runs import models_of
from invariscope.stats.agreement import Trials, error_consistency, gains_of_kappa, kappa_of

CLASSES = ["red", "green", "blue"]
N = 48


def colour_namer(noise):
    """Names the strongest colour. Its first layer adds a fixed pattern of other colours, which makes it err."""
    torch.manual_seed(int(10 * noise))
    mix, head = torch.nn.Conv2d(3, 3, 1), torch.nn.Linear(48, 3)
    mix.weight.data, mix.bias.data = torch.eye(3)[..., None, None], torch.ones(3) * 3
    head.weight.data = torch.eye(3).repeat_interleave(16, 1) + noise * torch.randn(3, 48)
    head.bias.data = -3 * head.weight.data.sum(1)
    return torch.nn.Sequential(mix, torch.nn.ReLU(), torch.nn.Flatten(), head)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A run of two networks on noisy colours, of which half are faint, with three people's trials."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    stimuli = pd.DataFrame({"path": [f"images/{CLASSES[n % 3]}/i{n}.png" for n in range(N)]})
    stimuli = stimuli.assign(category=np.tile(CLASSES, N // 3), other=rng.choice(CLASSES, N), source=np.arange(N) // 6)
    stimuli["contrast"] = np.where(np.arange(N) % 2, "high", "low")
    strengths = np.where(np.arange(N) % 2, 40, 6)
    pictures = [rng.uniform(0, 200, (4, 4, 3)) + strengths[n] * np.eye(3)[n % 3] for n in range(N)]
    save_images(folder, dict(zip(stimuli["path"], pictures, strict=True)))
    stimuli.to_csv(folder / "stimuli.csv", index=False)
    (folder / "classes.csv").write_text("class,index\nred,0\ngreen,1\nblue,2")
    models = [{"model": colour_namer(noise), "label": label} for label, noise in (("good", 0.2), ("poor", 1.5))]
    how = {
        "size": 4,
        "mean": 0.4,
        "std": 0.2,
        "layers": ["0", "1"],
        "classes": folder / "classes.csv",
        "no_figures": True,
    }
    run = invariscope.run(models=models, stimuli=folder / "stimuli.csv", **how, accelerator="cpu", out=folder / "run")
    trials = []
    for subject, seen in {"ann": range(N), "bo": range(6, N), "cy": [*range(N - 4), 0, 1, 2]}.items():
        for n in seen:
            is_right = rng.random() < (0.85 if n % 2 else 0.4)
            response = stimuli["category"][n] if is_right else rng.choice([*CLASSES, "na"])
            trials.append((subject, stimuli["path"][n], stimuli["contrast"][n], response))
    return run, stimuli.set_index("path"), pd.DataFrame(trials, columns=["subject", "image", "condition", "response"])


@pytest.fixture
def behaviour(study, tmp_path):
    folders = (tmp_path / f"out{n}" for n in itertools.count())

    def call(**options):
        usual = {"out": next(folders), "no_figures": True} | ({"misses": "wrong"} if "trials" in options else {})
        return invariscope.behaviour(study[0], **usual | options)

    return call


def within_conditions(table, first, second):
    each = ((rows[first], rows[second]) for _, rows in table.groupby("condition"))
    return np.mean([cohen_kappa_score(a, b) for a, b in each if len({*a, *b}) > 1])


def by_definition(decisions, stimuli, trials):
    """The three statistics of some decisions, which are indexed by id."""
    is_right = decisions == stimuli["category"][decisions.index]
    trials = trials[trials["image"].isin(decisions.index)]
    trials = trials.assign(
        person=trials["response"] == trials["image"].map(stimuli["category"]), network=trials["image"].map(is_right)
    )
    kappa = np.mean([within_conditions(own, "person", "network") for _, own in trials.groupby("subject")])
    follows_other = decisions == stimuli["other"][decisions.index]
    conflicts = (stimuli["category"] != stimuli["other"])[decisions.index]
    bias = (is_right & conflicts).sum() / ((is_right | follows_other) & conflicts).sum()
    return {"accuracy": is_right.mean(), "kappa": kappa, "bias": bias}


def decisions_of(run, model):
    return run.decisions[run.decisions["model"] == model].set_index("id")["decision"]


def test_every_statistic_of_networks_layers_and_people(study, behaviour, tmp_path):
    run, stimuli, trials = study
    with pytest.warns(Notice, match="layers have no bias"):
        found = behaviour(trials=trials, conflict="other")
    rows = found.behaviour.set_index(["model", "features", "layer", "statistic"]).sort_index()
    predictions = invariscope.decode(run, out=tmp_path / "decode", no_figures=True).predictions
    decided = {
        key: own.set_index("id")["predicted"] for key, own in predictions.groupby(["model", "features", "layer"])
    }
    decided |= {(model, "decisions", "logits"): decisions_of(run, model) for model in ("good", "poor")}
    for key, decisions in decided.items():
        for statistic, value in by_definition(decisions, stimuli, trials).items():
            if statistic != "bias" or key[1] == "decisions":
                row = rows.loc[*key, statistic]
                assert row["score"] == pytest.approx(value)
                assert row["ci_low"] < value < row["ci_high"]
    assert len(rows) == 2 * len(decided) + 2
    assert (found.path / "behaviour.csv").read_text().split("\n")[0] == (
        "model,features,layer,depth,statistic,score,ci_low,ci_high,people,kappa_max"
    )

    trials = trials.assign(right=trials["response"] == trials["image"].map(stimuli["category"]))
    pairs = (
        trials.merge(trials, on=["image", "condition"])
        .query("subject_x < subject_y")
        .groupby(["subject_x", "subject_y"])
    )
    people = rows.loc["good", "decisions", "logits"]["people"]
    assert people["kappa"] == pytest.approx(
        np.mean([within_conditions(pair, "right_x", "right_y") for _, pair in pairs])
    )
    close(found.subjects["accuracy"], trials.groupby("subject")["right"].mean(), 1e-12)
    close(people[["accuracy", "kappa", "bias"]], found.subjects[["accuracy", "kappa", "bias"]].mean(), 1e-12)
    kappas = found.behaviour.query("statistic == 'kappa'")
    assert (kappas["score"] <= kappas["kappa_max"]).all()
    assert found.behaviour["kappa_max"].count() == len(kappas)


def test_pooling_the_conditions_would_give_another_kappa(study, behaviour):
    run, stimuli, trials = study

    def kappa(**options):
        return (
            behaviour(**options, model="good")
            .behaviour.query("features == 'decisions' and statistic == 'kappa'")["score"]
            .item()
        )

    pooled = by_definition(decisions_of(run, "good"), stimuli, trials.assign(condition=0))["kappa"]
    assert kappa(trials=trials, roles="condition=other") == pytest.approx(pooled)
    assert pooled > kappa(trials=trials) + 0.05


def test_kappa_at_its_edges():
    all_right, all_wrong, one_always_right, unequal = [9, 9, 9, 9], [9, 0, 0, 0], [9, 9, 4, 4], [100, 16, 77, 10]
    close(kappa_of(np.array([all_right, all_wrong, one_always_right, [0] * 4], float)), [np.nan, np.nan, 0, np.nan])
    assert kappa_of(np.array(unequal, float), at_most=True) == pytest.approx(0.1077, abs=1e-4)


@pytest.mark.parametrize("design", [{}, {"n_subjects": 4, "n_images": 400, "n_conditions": 4}])
def test_an_independent_observer_has_a_kappa_of_zero_and_an_honest_interval(design):
    mean, error, covers = observers.coverage(400, 0, **design)
    assert abs(mean) < 3 * error
    assert 0.92 <= covers <= 0.98


def test_the_interval_counts_the_subject_by_image_noise_once():
    assert 0.92 <= observers.coverage(400, shares=1.5, spread=0.6)[2] <= 0.98
    estimate = observers.kappa_of_study(np.random.default_rng(0), n_subjects=4)
    twice = estimate._replace(by_subject=None)
    assert np.ptp(estimate.with_interval()[1:]) < np.ptp(twice.with_interval()[1:])


def test_with_a_test_set_only_its_images_are_scored_and_layers_have_a_bias(study, behaviour):
    run, stimuli, trials = study
    found = behaviour(trials=trials, conflict="other", test="source=0,1,2,3").behaviour
    tested = stimuli.index[stimuli["source"] < 4]
    own = found.query("model == 'good' and features == 'decisions'").set_index("statistic")["score"]
    assert own.to_dict() == pytest.approx(by_definition(decisions_of(run, "good")[tested], stimuli, trials))
    assert len(found.query("statistic == 'bias'")) == len(found.query("statistic == 'kappa'"))


def test_the_interval_of_a_layers_bias_covers_although_few_images_trained_it():
    found = [observers.read_out_of_study(np.random.default_rng(n), "bias", 48, 240) for n in range(300)]
    assert 0.91 <= studies.mean_and_coverage(found)[1] <= 0.98
    assert studies.mean_and_coverage([each._replace(refits=None) for each in found])[1] < 0.8


def test_a_gain_of_kappa_is_what_one_more_right_image_adds():
    rng, right = np.random.default_rng(0), np.zeros(30, int)
    subject, image = np.nonzero(rng.random((3, 30)) < 0.8)
    trials = Trials(subject, image, image % 2 * (subject > 0), 0 * image)
    were_right, decisions = rng.random(len(image)) < 0.6, rng.integers(2, size=30)

    def kappa(image, is_right):
        return error_consistency(
            trials, were_right, np.where(np.arange(30) == image, is_right, decisions == 0)
        ).values()

    ((_, amounts),) = gains_of_kappa(trials, were_right, decisions, right)
    close(amounts, [np.mean(kappa(n, True) - kappa(n, False)) for n in range(30)], 1e-12)


def test_the_training_images_widen_the_intervals_of_layers_and_of_their_ranking(study, behaviour, monkeypatch):
    def widths():
        found = behaviour(trials=study[2], conflict="other", test="source=0,1,2,3")
        layers = found.behaviour.query("features != 'decisions'").rename(columns={"statistic": "group"})
        rows = pd.concat([layers, found.ranking.query("group.str.endswith('read-outs')")])
        return (rows["ci_high"] - rows["ci_low"]).groupby(rows["group"]).mean()

    usual = widths()
    monkeypatch.setattr("invariscope.analysis.behaviour.scores.with_refits", lambda estimate, folds: estimate)
    assert len(usual) == 6
    added = usual - widths()
    assert (added >= 0).all()
    assert (added[["accuracy", "bias", "accuracy of the read-outs", "bias of the read-outs"]] > 0).all()


def test_the_ranking_the_differences_and_the_figures(study, behaviour, cli):
    found = behaviour(trials=study[2], conflict="other", against="poor", groups="source", folds=4, no_figures=False)
    own = found.behaviour.query("features == 'decisions'").set_index(["statistic", "model"])["score"]
    ranking = found.ranking.set_index(["group", "model"])
    assert ranking.loc["accuracy"].index.tolist() == ["good", "poor"]
    close(ranking["held_out"][own.index], own, 1e-12)
    assert ranking.loc["kappa of the read-outs", "held_out"].notna().all()
    differences = found.differences.query("features == 'decisions'").set_index("group")["difference"]
    close(
        differences[["accuracy", "bias", "kappa"]],
        own.xs("good", level=1).sort_index() - own.xs("poor", level=1).sort_index(),
        1e-12,
    )
    assert "new values of source in these 3 subjects" in " ".join(found.answer)
    assert "at most" in " ".join(found.answer)
    assert {"bias-by-class", "disagreements-good", "ranking-kappa"} <= {
        path.stem for path in found.path.glob("figures/*")
    }
    assert "kappa_max" not in cli("behavior", study[0].path, "--no-figures", "--layers", "1", "--out", "spelled")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shape"}, "no column 'shape'"),
        ({"conflict": "category"}, "no scored image has a category that differs"),
        ({"conflict": "contrast"}, "no class for these values of contrast"),
        ({"responses": "a=red"}, "Name their files with --trials"),
        ({"trials": "nowhere.csv"}, "there is no table at"),
    ],
)
def test_refusals(behaviour, options, message):
    with pytest.raises(InputError, match=message):
        behaviour(**options)


def test_a_run_needs_decisions_with_the_right_classes_or_matrices(run, photos, tmp_path):
    how = {"model": colour_namer(1), "size": 4, "stimuli": photos}
    with pytest.raises(InputError, match="--measures decisions"):
        invariscope.behaviour(run(**how, measures="invariance"), out=tmp_path / "a")
    with pytest.raises(InputError, match=r"no class for these values of category: a, b, c, d.*--classes"):
        invariscope.behaviour(run(**how, measures="decisions"), out=tmp_path / "b")


@pytest.mark.parametrize(("name", "aggregate", "ranks"), [("silhouettes", "mean", 1), ("conflict", "max", 2)])
def test_the_published_sets(shared, hub, run, tmp_path, name, aggregate, ranks):
    """benchmarks/error_consistency.py has every set, aggregate and number of processes."""
    hub("timm/resnet50.tv_in1k")
    found, expected = observers.published(shared, name, aggregate, partial(run, ranks), tmp_path)
    close(found, expected, 1e-4)


def test_a_condition_without_errors_is_left_out_of_kappa(study, behaviour):
    run, stimuli, trials = study
    is_right = decisions_of(run, "good") == stimuli["category"]
    plain = trials.assign(condition="hard")
    easy = plain[is_right[plain["image"]].to_numpy()].assign(condition="easy")
    easy["response"] = stimuli["category"][easy["image"]].to_numpy()
    alone, both = (behaviour(trials=each, model="good") for each in (plain, pd.concat([plain, easy])))
    expected, found = (
        each.behaviour.query("features == 'decisions' and statistic == 'kappa'") for each in (alone, both)
    )
    columns = ["score", "people", "kappa_max"]
    close(found[columns], expected[columns], 1e-12)
    rows = both.conditions.query("features == 'decisions'").set_index("condition")
    columns = ["accuracy", "kappa", "people_accuracy", "people_kappa"]
    close(rows.loc["easy", columns], [1, np.nan, 1, np.nan])
    people = alone.subjects["accuracy"].mean()
    close(rows.loc["hard", columns], [is_right.mean(), expected["score"].item(), people, expected["people"].item()])


def test_the_networks_are_scored_on_the_images_that_people_saw(study, behaviour):
    run, stimuli, trials = study
    with pytest.warns(Notice, match=f"Nobody saw {N // 2} of the images"):
        found = behaviour(trials=trials, conflict="other", only="condition=low")
    faint = stimuli.index[stimuli["contrast"] == "low"]
    own = found.behaviour.query("model == 'good' and features == 'decisions'").set_index("statistic")["score"]
    assert own.to_dict() == pytest.approx(by_definition(decisions_of(run, "good")[faint], stimuli, trials))
    assert list(found.folds.query("fold != 'train'")["id"]) == list(faint)
    close(found.behaviour.query("statistic == 'accuracy'")["score"], found.conditions["accuracy"], 1e-12)


def test_only_subjects_csv_names_the_subjects(study, behaviour, tmp_path):
    (tmp_path / "trials").mkdir()
    for name, own in study[2].groupby("subject"):
        own.drop(columns="subject").to_csv(tmp_path / "trials" / f"=WORKER{name}.csv", index=False)
    found = behaviour(trials=tmp_path / "trials", model="good", layers="0", no_figures=False)
    contents = {file.name: file.read_bytes() for file in found.path.rglob("*") if file.is_file()}
    contents["charts.json.gz"] = gzip.decompress(contents["charts.json.gz"])
    assert [name for name, content in contents.items() if b"WORKERann" in content] == ["subjects.csv"]
    for tables in (found, invariscope.load(found.path)):
        assert list(tables.subjects["subject"]) == ["=WORKERann", "=WORKERbo", "=WORKERcy"]


def test_images_that_tie_in_their_disagreement_are_drawn_by_the_seed(run):
    results = run(model="pixels", size=4, stimuli=np.random.default_rng(0).integers(0, 256, (17, 8, 8, 3), np.uint8))
    layers = Representations.of(models_of([results]))
    right = np.array([str(n) for n in range(17)], object)

    def sheet(seed):
        answers = {"pixels": np.full(17, "wrong", object)}
        return disagreement_section(layers, np.arange(17), right, answers, np.ones(17), seed).figures[0].charts[0]

    first, again, other = ([picture.caption for picture in sheet(seed).rows[0][1]] for seed in (0, 0, 1))
    assert first == again
    assert set(first) != set(other)
    assert sheet(0).caption == "Where people are right, 17 images tie, of which seed 0 drew 8."
