"""Answers stay short however large a study is, and say what its saved tables say."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import CNN

import invariscope
from invariscope.config.transforms import TRANSFORMS
from invariscope.report.answers import Answer, Question, value_and_interval
from invariscope.report.runs import Report

N_IMAGES = 36
CATEGORIES = np.repeat(list("abcdef"), 6)
AREAS = ["V1", "V2", "V3", "V4", "LO", "FFA", "PPA", "EBA", "IT"]


def study(folder, n_models, areas, transforms):
    """Run some networks with their controls, and every analysis. Give each command's answer and its folder."""
    rng = np.random.default_rng(0)
    images = (rng.uniform(0, 90, (6, 1, 8, 8, 3)) + rng.uniform(0, 165, (6, 6, 8, 8, 3))).reshape(-1, 8, 8, 3)
    pd.DataFrame({"class": list("abcd"), "index": range(4)}).to_csv(folder / "classes.csv", index=False)
    run = invariscope.run(
        models=[{"model": CNN, "label": f"net{n}", "args": {"width": 3 + n}} for n in range(n_models)],
        stimuli=images.astype(np.uint8),
        categories=list("abcdef"),
        size=8,
        layers=["relu1", "relu2"],
        features="raw",
        measures=["invariance", "correlation", "channels"],
        transforms=transforms,
        controls=True,
        no_figures=True,
        accelerator="cpu",
        out=folder / "run",
    )
    signal = run.coordinates("net0", "raw", "relu2")[:, :8]
    responses = signal / signal.std() + rng.normal(0, 0.5, (len(areas), 2, N_IMAGES, 8))
    brain = {"brain": responses, "axes": [f"area={','.join(areas)}", "repeat", "stimulus", "unit"]}
    trials = pd.DataFrame({"subject": np.repeat(list("pq"), N_IMAGES), "image": run.ids * 2})
    trials["response"] = np.where(rng.random(2 * N_IMAGES) < 0.7, np.tile(CATEGORIES, 2), "a")
    commands = {
        "layers": (invariscope.compare, {"permutations": 19}),
        "brain": (invariscope.compare, {**brain, "kind": "responses", "permutations": 19}),
        "encode": (invariscope.encode, {**brain, "folds": 2}),
        "decode": (invariscope.decode, {"folds": 2, "against": "net1"}),
        "behaviour": (invariscope.behaviour, {"trials": trials, "folds": 2}),
    }
    answers = {
        name: (command(run, **options, no_figures=True, out=folder / name).whole_answer, folder / name)
        for name, (command, options) in commands.items()
    }
    return {"run": (Report.of_runs([run]).answer, run.path), **answers}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return study(tmp_path_factory.mktemp("small"), 2, AREAS[:2], ["flip", "shift:1"])


@pytest.mark.slow
def test_answers_stay_short_with_14_models_9_areas_and_all_transforms(tmp_path):
    transforms = [name + {"shift": ":1,2,3", "scramble": ":2,4"}.get(name, "") for name in TRANSFORMS]
    for name, (answer, folder) in study(tmp_path, 14, AREAS, transforms).items():
        assert 30 < len(" ".join(answer.sentences).split()) < 300, name
        for question in answer.questions:
            assert 0 < len(" ".join(question.sentences).split()) < 120, question.text
            assert 0 < len(question.rows) <= 12, question.text
            assert all((folder / file).exists() for file in re.findall(r"\w+\.csv", question.footnote))
        assert answer.questions[0].footnote, name


def saved_verdict(folder, group, model, rival):
    """Find, in the folder's tables, the verdict on a model against another."""
    if (folder / "controls.csv").exists():
        rows = pd.read_csv(folder / "controls.csv").query("group == @group and model == @model and against == @rival")
        return rows["verdict"].item()
    pairs = pd.read_csv(folder / "ranking_pairs.csv").query("group == @group")
    if len(rows := pairs.query("model_a == @model and model_b == @rival")):
        return rows["verdict"].item()
    verdict = pairs.query("model_a == @rival and model_b == @model")["verdict"].item()
    return {"higher": "lower", "lower": "higher"}.get(verdict, verdict)


def test_each_score_and_verdict_of_a_table_has_its_row_in_a_saved_table(small):
    verdicts = []
    for name, (answer, folder) in small.items():
        ranking = pd.read_csv(folder / "ranking.csv")
        for question in (each for each in answer.questions if "best layer" in each.header):
            for row in (dict(zip(question.header, cells, strict=True)) for cells in question.rows):
                model = re.sub("untrained (.*)", r"\1+random", row["model"])
                usual = {"behaviour": "kappa of the read-outs"}.get(name, "category")
                group = row.get("view") or row.get("brain area") or usual
                saved = ranking[(ranking["model"] == model) & (ranking["group"] == group)].squeeze()
                shown = value_and_interval(saved["held_out"], saved["ci_low"], saved["ci_high"])
                assert (row["score"], row["95% interval"]) == shown
                assert row["best layer"] in ("", f"{saved['layer']} ({saved['features']})")
                for column in (column for column in row if column.startswith("against ") and row[column]):
                    rival = column.removeprefix("against ").replace("untrained", f"{model}+random")
                    assert row[column] == saved_verdict(folder, group, model, rival), (name, row)
                    verdicts.append(row[column])
    assert len(verdicts) > 30
    assert set(verdicts) == {"higher", "lower", "unclear"}


def test_each_verdict_in_a_sentence_has_its_row_in_a_saved_table(small):
    verbs = {"scores higher than": "higher", "scores lower than": "lower", "does not clearly differ from": "unclear"}
    n_checked = 0
    for name, group in (("layers", "category"), ("decode", "category"), ("behaviour", "kappa of the read-outs")):
        answer, folder = small[name]
        model, _, clauses = answer.questions[0].sentences[0].removesuffix(".").partition(" ")
        for clause in clauses.split(", and "):
            verb = next(verb for verb in verbs if clause.startswith(verb))
            for rival in re.split(", | and | or ", clause.removeprefix(f"{verb} ")):
                label = {"an untrained copy": f"{model}+random", "the pixels": "pixels"}.get(rival, rival)
                assert saved_verdict(folder, group, model, label) == verbs[verb]
                n_checked += 1
    assert n_checked == 9


def test_each_count_of_verdicts_is_that_of_a_saved_table(small):
    answer, folder = small["run"]
    counted = re.findall(r"net0 scores clearly higher than (.*?) for (both|neither|1)", " ".join(answer.sentences))
    assert [rival for rival, _ in counted] == ["an untrained copy", "the pixels"]
    for (_, count), rival in zip(counted, ("net0+random", "pixels"), strict=True):
        verdicts = [saved_verdict(folder, view, "net0", rival) for view in ("flip", "shift 1 px")]
        assert verdicts.count("higher") == ["neither", "1", "both"].index(count)


def test_each_area_has_its_noise_ceiling_and_an_accuracy_its_chance(small):
    answer, folder = small["encode"]
    ceilings = pd.read_csv(folder / "encoding.csv").groupby("group")["ceiling"].first()
    shown = pd.DataFrame(answer.questions[0].rows, columns=answer.questions[0].header)
    assert shown["noise ceiling"].tolist() == [f"{ceilings[area]:.2f}" for area in shown["brain area"]]
    assert "chance for 6 labels, which is 0.17" in " ".join(small["decode"][0].sentences)


def test_an_answer_uses_no_word_that_a_stranger_cannot_know(small):
    for name, (answer, _) in small.items():
        assert not re.search(r"\+random|[Hh]eld.out|last layer", answer.as_text()), name


def test_a_saved_answer_is_the_one_that_was_printed_and_a_notebook_shows_it(small):
    answer, folder = small["brain"]
    saved = invariscope.load(folder)
    assert saved.answer == answer.sentences
    assert all(text in saved._repr_html_() for text in (answer.questions[0].text, *answer.questions[0].rows[0]))


def test_numbers_have_the_digits_that_their_interval_supports():
    assert value_and_interval(0.21345, 0.0912, 0.3399) == ("0.21", "0.09 to 0.34")
    assert value_and_interval(-0.01234, -0.0161, -0.0082) == ("−0.012", "−0.016 to −0.008")


def test_a_long_answer_keeps_the_conclusion_of_each_question():
    questions = [
        Question.of(f"{n}?", ["a"], [["1"]], [f"Conclusion {n}.", *["word " * 30] * 5], "t.csv") for n in range(6)
    ]
    answer = Answer.joined([Answer(questions)])
    assert [question.sentences[0] for question in answer.questions] == [f"Conclusion {n}." for n in range(6)]
    assert 250 < len(" ".join(answer.sentences).split()) < 300


def test_a_labelling_without_a_verdict_or_led_by_a_control_is_named(small, tmp_path):
    run = invariscope.load(small["run"][1])
    pd.DataFrame({"id": run.ids, "half": np.arange(N_IMAGES) // 18}).to_csv(tmp_path / "labels.csv", index=False)
    options = {"by": ["category", "half"], "labels": tmp_path / "labels.csv", "permutations": 19, "no_figures": True}
    tables = invariscope.compare(run, **options, out=tmp_path / "out")
    text = " ".join(tables.answer)
    assert set(tables.ranking_pairs["group"]) & {"category", "half"} == {"category"}
    assert "labelling with a verdict" in text
    assert tables.ranking.query("group == 'category'").nlargest(1, "held_out")["model"].item() == "pixels"
    assert "A control has a higher score still for category" in text
    assert "pair invariance by category for the choice" in tables.methods
    assert "tested against chance was that by the images' category" in tables.methods


def test_a_score_that_may_be_chance_gets_no_best_layer(small, tmp_path):
    run = invariscope.load(small["run"][1])
    pd.DataFrame({"id": run.ids, "junk": np.arange(N_IMAGES) % 2}).to_csv(tmp_path / "labels.csv", index=False)
    options = {"by": "junk", "labels": tmp_path / "labels.csv", "groups": "none", "model": "net0", "no_figures": True}
    tables = invariscope.decode(run, **options, out=tmp_path / "out")
    assert tables.ranking["ci_low"].item() < 0.5
    assert re.fullmatch(r"net0 scores 0\.\d+\.", tables.answer[0])
