"""Tables of trials as people and programs save them give the clean table's result, or a message with the cause."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import save_images

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis.behaviour.task import BehaviourOptions
from invariscope.config.fields import check
from invariscope.readers.trials import trial_images
from invariscope.readers.trials.people import read_trials
from invariscope.representations.from_runs import origin_of
from invariscope.representations.matching import Matcher

CLASSES = ["cat", "dog"]
IDS = [f"{name}/{name}{n}.png" for name in CLASSES for n in (1, 2, 3, 4, 5, 10)]
CLEAN = pd.DataFrame({"subject": "s1", "image": IDS, "response": ["cat", "dog", "", *["cat"] * 3, *["dog"] * 5, "cat"]})
RESPONSES = [0, 1, -1, 0, 0, 0, 1, 1, 1, 1, 1, 0]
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
        return read_trials(
            checked, Matcher(origin_of(run).stimuli, checked), CLASSES, [int("dog/" in name) for name in run.ids]
        )

    return call


def is_clean(people):
    return people.trials.image.tolist() == list(range(12)) and people.trials.response.tolist() == RESPONSES


def with_images(images):
    return CLEAN.assign(image=images)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "Trials of May\n\n" + CLEAN.rename(columns=str.upper).to_csv(index=False, sep=";") + ";;\n",
        CLEAN.iloc[:3].to_csv(index=False) + CLEAN.iloc[3:].to_csv(index=False),
        CLEAN.assign(response=["Cat ", "DOG", "NA", *["cat"] * 3, *["dog"] * 4, "['dog']", "cat"]),
        CLEAN.assign(response=CLEAN["response"].replace("", "None")),
        CLEAN.drop(columns="subject").assign(participant="", correct_response=[name[:3] for name in IDS]),
        with_images(NAMES),
        with_images(NAMES.str.replace(".png", ".JPG")),
        with_images("C:\\lab\\stimuli\\" + CLEAN["image"].str.replace("/", "\\")),
        with_images("https://lab.example/img/" + NAMES),
        with_images("https://lab.example/img/" + NAMES + "?v=2&to=a/b.png#top"),
        with_images("img/" + NAMES + "?v=2"),
        CLEAN.assign(response=CLEAN["response"].replace("", "NA")).to_csv(index=False, sep=" "),
        CLEAN.assign(rt=1).to_csv(index=False).replace(",", ", "),
        with_images("<img src='img/" + NAMES + "' width=200>"),
        with_images([f"000{n}_sif_s01_0_{name[:3]}_00_{name}" for n, name in enumerate(NAMES)]),
    ],
)
def test_other_spellings_give_the_clean_result(read, table):
    assert is_clean(read(table))


def test_psychopy_with_instructions_practice_and_keys(read):
    keys = CLEAN["response"].map({"cat": "left", "dog": "right", "": "None"})
    right = ["left"] * 6 + ["right"] * 6
    main = pd.DataFrame({"imageFile": "stimuli/" + NAMES, "corrAns": right, "key_resp.keys": keys, "key_resp.rt": 0.5})
    practice = pd.DataFrame({"imageFile": ["stimuli/cat1.png"], "practice_resp.keys": "right"})
    table = pd.concat([pd.DataFrame({"welcome.keys": ["space"]}), practice, main]).assign(participant="007")
    with pytest.raises(InputError, match=r"key_resp.keys, practice_resp.keys.*could each be the response"):
        read(table)
    with pytest.raises(InputError, match=r"'right'.*is no class(.|\n)*--responses 'right=cat'"):
        read(table, roles="key_resp.keys=response")
    with pytest.warns(Notice, match="left out 1 row with a response in another column"):
        people = read(table, roles="key_resp.keys=response", responses=["left=cat", "right=dog"])
    assert is_clean(people)
    assert people.subjects == ["007"]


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
        assert [run.ids[row] for row in people.trials.image] == ids[::-1]
        assert len(people.conditions) == 2


@pytest.mark.parametrize("is_marked", [True, False])
def test_networks_are_known_by_their_trials_and_never_by_their_files_names(read, is_marked):
    def table(subject, mark, rt):
        names = [f"{n:04}_sif_{mark}_0_{name[:3]}_00_{name}" for n, name in enumerate(NAMES)] if mark else NAMES
        return pd.DataFrame({"subj": subject, "rt": rt, "object_response": CLEAN["response"], "imagename": names})

    tables = (
        table("P1", "s01", 0.8),
        table("P2", "s02", 0.9),
        table("alexnet", *(("dnn", 1) if is_marked else ("", "NaN"))),
    )
    with pytest.warns(Notice, match="decisions of networks.*: alexnet"):
        people = read(*tables, names=["a_P1_session-1.csv", "a_P2_session-2.csv", "a_alexnet_session_1.csv"])
    assert people.subjects == ["P1", "P2"]


def test_subjects_come_from_a_column_or_else_from_the_files(read):
    assert read(CLEAN, CLEAN.assign(subject="s2"), CLEAN[::-1]).subjects == ["s1", "s2"]
    assert read(
        CLEAN.drop(columns="subject"), CLEAN.drop(columns="subject")[::-1], names=["ann.csv", "bo.csv"]
    ).subjects == ["ann", "bo"]
    both = pd.concat([CLEAN, CLEAN.assign(subject="s2")]).rename(columns={"subject": "who"})
    with pytest.warns(Notice, match="count as one subject's"):
        read(both)
    assert read(both, roles="who=subject").subjects == ["s1", "s2"]


def test_a_condition_is_one_however_a_spreadsheet_spells_its_number(read):
    spellings = ("0.10", ""), ("0,1", "NA"), (".1", "NaN"), ("1E-01", "null")
    assert read(
        *(CLEAN.assign(condition=[each, missing] * 6, subject=n) for n, (each, missing) in enumerate(spellings))
    ).conditions == ["", "0.1"]
    people = read(CLEAN.assign(subject="01"), CLEAN.assign(subject="1", rt=1), CLEAN.assign(subject="1e2"))
    assert people.subjects == ["01", "1e2"]
    assert len(read(CLEAN.assign(condition=["1", "3.0"] * 6), only="condition=3").trials.image) == 6


def test_trials_of_other_images_are_left_out_with_a_notice(read):
    others = pd.DataFrame({"subject": "s1", "image": ["bird/bird1.png", "dog/cat1.png"], "response": "bird"})
    with pytest.warns(Notice, match="left out 2 rows whose image the run lacks"):
        assert is_clean(read(pd.concat([CLEAN, others])))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.assign(response="dgo"), r"'dgo'.*is no class.*dog"),
        (CLEAN.assign(response=[*["cat"] * 11, "dgo"]), r"1 of the 12 rows .* but 'dgo'"),
        (CLEAN.to_csv(index=False, header=False, sep=" "), "has no header(.|\n)*add a header"),
        (CLEAN.assign(**{"Participant ID": [1, 2] * 6}).rename(columns={"subject": "sub"}), "Participant ID, sub"),
        (CLEAN.assign(response="na"), "no column of .* is known to have the response"),
        (with_images([f"bird{n}.png" for n in range(12)]), "do not match the run's"),
        (with_images(["cat", "dog"] * 6), "names categories, and not images"),
        (CLEAN.rename(columns={"image": "shown"}), "--roles 'COLUMN=stimulus'"),
        (CLEAN.assign(mask_image="x", picture="y.png"), "image, picture .* could each be the stimulus"),
        (CLEAN.assign(subject=["s1", ""] * 6), "an empty 'subject'"),
        (CLEAN.assign(subject=["s1", "S1"] * 6), "--label-case"),
        (CLEAN.assign(block=["Practice", "main"] * 6), "--only 'block=main'"),
        (CLEAN.assign(is_practice=[True, False] * 6), "--only 'is_practice=False'"),
        (pd.concat([with_images("sharp/" + NAMES), with_images("blurred/" + NAMES)]), "both 'sharp/cat1.png' and"),
        ("image,response\ncat/cat1.png,cat,dog", "line 2: more cells"),
        ("image,response", "has no trials"),
    ],
)
def test_doubtful_tables_are_refused(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def following(read, *tables, flag, **options):
    """Read tables that are refused, by passing what the refusal offers for that flag."""
    with pytest.raises(InputError) as refusal:
        read(*tables, **options)
    words = shlex.split(re.search(rf"--{flag} ((?:'[^']*' ?)+|\w+)", str(refusal.value))[1])
    if flag == "misses":
        return read(*tables, **options, misses=words[0])
    return read(*tables, **options | {flag: [*options.get(flag, []), *words]})


def with_screens(response, **marks):
    """The clean trials, each after a row that shows its image and takes no response."""
    screens = CLEAN.assign(response=response, **{name: values[0] for name, values in marks.items()})
    trials = CLEAN.assign(**{name: values[1] for name, values in marks.items()})
    return pd.concat([screens, trials]).sort_index(kind="stable")


@pytest.mark.parametrize(
    ("response", "marks"),
    [
        ("", {"sender": ("Mask", "Choice"), "duration": (200, range(12))}),
        ("AUDIO STARTED", {"Zone Type": ("content_audio", "response_button_text")}),
        ("null", {"was_mask": ("x", "")}),
    ],
)
def test_the_column_that_sets_screens_apart_is_named_whatever_it_is_called(read, response, marks):
    assert is_clean(following(read, with_screens(response, **marks), flag="only"))


def test_many_rows_without_a_response_are_misses_or_no_trials_as_the_user_says(read):
    table = with_screens("")
    with pytest.raises(InputError, match=r"13 of the 24 rows.*\nIf they are real misses"):
        read(table)
    assert following(read, table, flag="misses").trials.response.tolist()[1::2] == RESPONSES
    assert read(table, misses="drop").trials.response.tolist() == [each for each in RESPONSES if each >= 0]
    with pytest.warns(Notice, match="in 12 rows the response is no class, and was left out: 'beep'"):
        assert len(read(with_screens("beep"), misses="drop").trials.image) == 11


def test_one_file_of_screens_is_not_hidden_by_many_clean_ones(read):
    with pytest.raises(InputError, match=r"9\.csv have no response"):
        read(*(CLEAN.assign(subject=n) for n in range(9)), with_screens(""))


def test_one_of_psychopys_loops_must_be_chosen(read):
    practice = CLEAN[:4].assign(response="dog", **{"warm.thisN": range(4)})
    table = pd.concat([practice, CLEAN.assign(**{"trials.thisN": range(12)})]).assign(**{"session.thisN": 0})
    with pytest.raises(InputError, match="loops: warm, trials"):
        read(table)
    assert is_clean(following(read, table, flag="only"))
    assert len(following(read, table, flag="roles").trials.image) == 16


def test_a_copy_of_a_file_is_refused_however_it_was_saved(read):
    table = CLEAN.drop(columns="subject").assign(rt="0.50")
    with pytest.raises(InputError, match=r"anna \(1\).csv has the same content as .*anna.csv"):
        read(table, table.assign(rt=".5").to_csv(index=False, sep=";"), names=["anna.csv", "anna (1).csv"])


def test_a_column_that_speaks_of_participants_is_used_or_named(read):
    both = pd.concat([CLEAN.assign(subject=101), CLEAN.assign(subject=102)])
    gorilla = both.rename(columns={"subject": "Participant Private ID"}).assign(**{"Participant Status": "complete"})
    assert read(gorilla).subjects == ["101", "102"]
    blinded = gorilla.assign(**{"Participant Public ID": "BLIND"})
    assert following(read, blinded, flag="roles").subjects == ["101", "102"]
    assert following(read, both.rename(columns={"subject": "this participant"}), flag="roles").subjects == [
        "101",
        "102",
    ]


def test_counterbalanced_keys_are_found_by_the_tables_own_scoring(read):
    is_right = (CLEAN["response"] == CLEAN["image"].str[:3]).astype(int)
    tables = [
        CLEAN.drop(columns="response").assign(
            subject=name, **{"key.keys": CLEAN["response"].map(keys), "key.corr": is_right, "rating.corr": 0}
        )
        for name, keys in (("01", {"cat": "f", "dog": "j"}), ("02", {"cat": "j", "dog": "f"}))
    ]
    how = {"responses": ["f=cat", "j=dog"]}
    with pytest.raises(InputError, match=r"key.corr .* subjects: 02\."):
        read(*tables, **how)
    assert following(read, *tables, flag="responses", **how).trials.response.tolist() == RESPONSES * 2
    with pytest.raises(InputError, match="no subject '3'"):
        read(*tables, responses=["f=cat", "j=dog", "3:f=dog"])


@pytest.mark.parametrize("name", ["a.json", "a.csv", "quoted.csv"])
def test_the_space_bar_is_a_key(read, name):
    table = CLEAN.assign(response=CLEAN["response"].map({"cat": "f", "dog": " ", "": None}), note=" ")
    text = (
        table.to_json(orient="records") if name == "a.json" else table.to_csv(index=False, quoting=int(name != "a.csv"))
    )
    assert is_clean(read(text, names=[name], responses=["f=cat", "space=dog"]))
    with pytest.raises(InputError, match="--responses 'space=cat'"):
        read(text, names=[name], responses=["f=cat"])


@pytest.mark.parametrize("name", ["jatos.txt", "jatos.json"])
def test_each_line_of_json_lists_is_a_subject(read, name):
    lines = [CLEAN.drop(columns="subject").assign(rt=n).to_json(orient="records") for n in range(2)]
    people = read("\n\n".join(lines), names=[name])
    assert people.subjects == ["jatos line 1", "jatos line 3"]
    assert people.trials.response.tolist() == RESPONSES * 2


def test_only_may_empty_a_file_and_refuses_a_value_that_no_file_has(read):
    tables = [CLEAN.assign(subject=name) for name in ("ann", "bo", "cy")]
    assert read(*tables, only="subject=ann,CY").subjects == ["ann", "cy"]
    with pytest.raises(InputError, match=r"no subject of the trials is 'bob'\. Nearest: bo"):
        read(*tables, only="subject=ann,bob")


def test_the_runs_ids_are_indexed_once_for_all_files(read, monkeypatch):
    calls, usual = [], trial_images._parts
    monkeypatch.setattr(trial_images, "_parts", lambda name: calls.append(name) or usual(name))
    read(*(CLEAN[3:7].assign(subject=n) for n in range(20)))
    assert len(calls) == 12 + 20 * 4


def test_a_trimmed_sorted_or_merged_copy_is_known_by_its_response_times(read):
    rng = np.random.default_rng(0)
    ann, bob = (CLEAN.drop(columns="subject").assign(rt=rng.uniform(0.3, 1, 12).round(3)) for _ in range(2))
    for copy in (bob[:10], bob.sort_values("rt"), pd.concat([ann.assign(subject="a"), bob.assign(subject="b")])):
        with pytest.raises(InputError, match=r"2\.csv has \d+ trials of .*, with the same rt"):
            read(ann, bob, copy)
    assert len(read(ann, bob).subjects) == 2
    assert len(read(ann, ann[::-1], roles={"rt": "other"}).subjects) == 2


def test_a_column_of_correct_keys_shows_counterbalancing(read):
    keys = {"cat": "j", "dog": "f", "": ""}
    table = CLEAN.assign(response=CLEAN["response"].map(keys), corrAns=[keys[name[:3]] for name in IDS])
    with pytest.raises(InputError, match=r"corrAns .* other correct keys") as refusal:
        read(table, responses={"f": "cat", "j": "dog"})
    own = dict(re.findall(r"'(s1:\w)=(\w+)'", str(refusal.value)))
    assert is_clean(read(table, responses={"f": "cat", "j": "dog"} | own))


def test_people_are_not_pooled_by_a_default_name_or_a_plain_id(read):
    with pytest.raises(InputError, match="same subject"):
        read(CLEAN, CLEAN[::-1])
    assert [len(read(CLEAN, CLEAN[::-1], roles={"subject": role}).subjects) for role in ("subject", "other")] == [1, 2]
    lists = CLEAN.drop(columns="subject").assign(ID=["a", "b"] * 6)
    with pytest.raises(InputError, match="'ID=subject'"):
        read(lists)
    assert read(lists, roles={"ID": "subject"}).subjects == ["a", "b"]


def test_the_practice_list_of_e_prime(read):
    table = pd.concat([CLEAN[:2].assign(Running="PracList"), CLEAN.assign(Running="TrialList")])
    with pytest.raises(InputError, match="--only 'Running=TrialList'"):
        read(table)
    assert is_clean(read(table, only={"Running": "TrialList"}))


def test_tables_in_a_subfolder_are_not_passed_over(tmp_path):
    (tmp_path / "day2").mkdir()
    for name in ("ann.csv", "day2/bob.csv"):
        CLEAN.to_csv(tmp_path / name)
    with pytest.raises(InputError, match=r"tables in its folders.*bob\.csv"):
        check(BehaviourOptions, {"trials": tmp_path})
    assert len(check(BehaviourOptions, {"trials": [tmp_path / "*.csv", tmp_path / "day2"]}).trials) == 2
