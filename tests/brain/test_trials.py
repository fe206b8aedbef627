"""Tables of trials as people and programs save them give the clean table's result, or a message with the cause."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import save_images

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis.behaviour.task import BehaviourOptions
from invariscope.brain.trials import read_trials
from invariscope.config.fields import check
from invariscope.study.matching import Matcher

CLASSES = ["cat", "dog"]
IDS = [f"{name}/{name}{n}.png" for name in CLASSES for n in (1, 2, 10)]
CLEAN = pd.DataFrame({"subject": "s1", "image": IDS, "response": ["cat", "dog", "", "dog", "dog", "cat"]})
RESPONSES = [0, 1, -1, 1, 1, 0]
NAMES = CLEAN["image"].str.split("/").str[1]


def run_of(ids, folder):
    images = save_images(
        folder / "images", {name: np.random.default_rng(n).uniform(0, 255, (2, 2)) for n, name in enumerate(ids)}
    )
    return invariscope.run(
        model="pixels", size=2, stimuli=images, no_figures=True, accelerator="cpu", out=folder / "run"
    )


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return run_of(IDS, tmp_path_factory.mktemp("pets"))


@pytest.fixture
def read(pets, tmp_path):
    def call(*tables, run=pets, names=None, **options):
        paths = [tmp_path / name for name in names or (f"{n}.csv" for n in range(len(tables)))]
        for path, table in zip(paths, tables, strict=True):
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8-sig")
        checked = check(BehaviourOptions, {"trials": paths} | options)
        return read_trials(checked, Matcher([run], checked), CLASSES, [True] * len(run.ids))

    return call


def is_clean(people):
    return people.trials.image.tolist() == list(range(6)) and people.trials.response.tolist() == RESPONSES


def with_images(images):
    return CLEAN.assign(image=images)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "Trials of May\n\n" + CLEAN.rename(columns=str.upper).to_csv(index=False, sep=";") + ";;\n",
        CLEAN.iloc[:3].to_csv(index=False) + CLEAN.iloc[3:].to_csv(index=False),
        CLEAN.assign(response=["Cat ", "DOG", "NA", "dog", "['dog']", "cat"]),
        CLEAN.assign(response=CLEAN["response"].replace("", "None")),
        CLEAN.drop(columns="subject").assign(participant="", correct_response="cat"),
        with_images(NAMES),
        with_images(NAMES.str.replace(".png", ".JPG")),
        with_images("C:\\lab\\stimuli\\" + CLEAN["image"].str.replace("/", "\\")),
        with_images("https://lab.example/img/" + NAMES),
        with_images("<img src='img/" + NAMES + "' width=200>"),
        with_images([f"000{n}_sif_s01_0_{name[:3]}_00_{name}" for n, name in enumerate(NAMES)]),
    ],
)
def test_other_spellings_give_the_clean_result(read, table):
    assert is_clean(read(table))


def test_psychopy_with_instructions_practice_and_keys(read):
    keys = CLEAN["response"].map({"cat": "left", "dog": "right", "": "None"})
    main = pd.DataFrame({"imageFile": "stimuli/" + NAMES, "corrAns": "left", "key_resp.keys": keys, "key_resp.rt": 0.5})
    practice = pd.DataFrame({"imageFile": ["stimuli/cat1.png"], "practice_resp.keys": "right"})
    table = pd.concat([pd.DataFrame({"welcome.keys": ["space"]}), practice, main]).assign(participant="007")
    with pytest.raises(InputError, match=r"practice_resp.keys, key_resp.keys.*could each be the response"):
        read(table)
    with pytest.raises(InputError, match=r"'left'.*is no class(.|\n)*--responses 'left=cat'"):
        read(table, roles="key_resp.keys=response")
    with pytest.warns(Notice, match="left out 1 row with a response in another column"):
        people = read(table, roles="key_resp.keys=response", responses=["left=cat", "right=dog"])
    assert is_clean(people) and people.subjects == ["007"]


def test_jspsych_with_fixations_feedback_and_buttons(read):
    rows = [{"trial_type": "html-keyboard-response", "stimulus": "<p>Welcome,\n all</p>", "response": " "}]
    for name, response in zip(NAMES, RESPONSES, strict=True):
        shown = {"stimulus": f"img/{name}", "response": None if response < 0 else response}
        rows += [
            {"trial_type": "image-button-response"} | shown,
            {"trial_type": "image-keyboard-response"} | shown | {"response": None},
        ]
    for table, name in ((pd.DataFrame(rows).fillna("null"), "a.csv"), (json.dumps(rows), "a.json")):
        how = {"names": [name], "responses": ["0=cat", "1=dog"]}
        with pytest.raises(InputError, match=r"may be no trials(.|\n)*--only 'trial_type=image-button-response'"):
            read(table, **how)
        assert is_clean(read(table, only="trial_type=image-button-response", **how))


def test_distortion_sets_match_by_the_condition_and_the_ending(read, tmp_path):
    def names(subject, first):
        shown = [(condition, n) for condition in ("c05", "c100") for n in (7, 71, 8)]
        return [f"{first + k:04}_cop_{subject}_{c}_cat_10_n02123045_{n}.png" for k, (c, n) in enumerate(shown)]

    table = pd.DataFrame({"subj": "subject-01", "object_response": "cat", "imagename": names("s01", 40)[::-1]})
    table["condition"] = table["imagename"].str.split("_").str[3]
    in_folders = [f"{name.split('_')[3]}/{name.split('_', 6)[6]}" for name in names("dnn", 1)]
    for ids in ([f"cat/{name}" for name in names("dnn", 1)], in_folders):
        run = run_of(ids, tmp_path / ids[0][:3])
        people = read(table, run=run)
        assert [run.ids[row] for row in people.trials.image] == ids[::-1] and len(people.conditions) == 2
    files = ["contrast_subject-01_session_1.csv", "contrast_resnet50_session-1.csv"]
    with pytest.warns(Notice, match="decisions of networks.*resnet50"):
        assert read(table, table.assign(subj="resnet50"), run=run, names=files).subjects == ["subject-01"]


def test_subjects_come_from_a_column_or_else_from_the_files(read):
    assert read(CLEAN, CLEAN.assign(subject="s2"), CLEAN).subjects == ["s1", "s2"]
    assert read(*[CLEAN.drop(columns="subject")] * 2, names=["ann.csv", "bo.csv"]).subjects == ["ann", "bo"]
    both = pd.concat([CLEAN, CLEAN.assign(subject="s2")]).rename(columns={"subject": "who"})
    with pytest.warns(Notice, match="count as one subject's"):
        read(both)
    assert read(both, roles="who=subject").subjects == ["s1", "s2"]


def test_a_condition_is_one_however_a_spreadsheet_spells_its_number(read):
    assert read(
        CLEAN.assign(condition="0.10"), CLEAN.assign(condition="0,1"), CLEAN.assign(condition=1)
    ).conditions == ["0.1", "1"]


def test_trials_of_other_images_are_left_out_with_a_notice(read):
    others = pd.DataFrame({"subject": "s1", "image": ["bird/bird1.png", "dog/cat1.png"], "response": "bird"})
    with pytest.warns(Notice, match="left out 2 rows whose image the run lacks"):
        assert is_clean(read(pd.concat([CLEAN, others])))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.assign(response="dgo"), r"'dgo'.*is no class.*dog"),
        (CLEAN.assign(response="na"), "no column of .* is known to have the response"),
        (with_images([f"bird{n}.png" for n in range(6)]), "do not match the run's"),
        (with_images(["cat", "dog"] * 3), "names categories, and not images"),
        (CLEAN.rename(columns={"image": "shown"}), "--roles 'COLUMN=stimulus'"),
        (CLEAN.assign(mask_image="x", picture="y.png"), "image, picture .* could each be the stimulus"),
        (CLEAN.assign(subject=["s1", ""] * 3), "an empty 'subject'"),
        (CLEAN.assign(subject=["s1", "S1"] * 3), "--label-case"),
        (CLEAN.assign(block=["Practice", "main"] * 3), "--only 'block=main'"),
        (CLEAN.assign(is_practice=[True, False] * 3), "--only 'is_practice=False'"),
        (pd.concat([with_images("sharp/" + NAMES), with_images("blurred/" + NAMES)]), "both 'sharp/cat1.png' and"),
        ("image,response\ncat/cat1.png,cat,dog", "line 2: more cells"),
        ("image,response", "has no trials"),
    ],
)
def test_doubtful_tables_are_refused(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table)
