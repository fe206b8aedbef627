"""The brain areas' accuracies: their rows, their answer, and their chart beside the layers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from invariscope.analysis.base import Findings, TableReader
from invariscope.analysis.brain_words import areas_generalise_to, over_subjects_in_words
from invariscope.analysis.decode.tasks import ACCURACY, TABLE, DecodeOptions, SubjectFit
from invariscope.errors import series
from invariscope.io.frames import Row
from invariscope.report.answers import Answer, Question, number, value_and_interval
from invariscope.report.area_charts import AreasAndLayers, areas_section
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import Models, Quantity
from invariscope.report.styles import short
from invariscope.scores.areas import AreaScore
from invariscope.scores.descriptions import Reference
from invariscope.store.records import BRAIN, WHOLE, Key


class DecodedAreas(NamedTuple):
    """The areas' accuracies for one labelling."""

    by: str
    areas: Sequence[AreaScore]
    fits: Mapping[str, Mapping[str, SubjectFit]]
    """By area and subject, a fit that tells the numbers of units and of repeats."""
    cells: Row
    """The cells `chance`, `n_images` and `n_classes` of decoding.csv."""
    cases: str
    """What the intervals take to be new, such as `images`."""


def key_of(area: str) -> Key:
    return Key(BRAIN, "responses", area)


def accuracy_cells(interval: Sequence[float | None]) -> dict[str, float | None]:
    return dict(zip(("accuracy", "ci_low", "ci_high"), interval, strict=True))


def area_findings(decoded: Sequence[DecodedAreas], models: Models, options: DecodeOptions) -> Findings:
    """Add the areas to decoding.csv, and give each subject's own accuracy."""
    if not (decoded := [each for each in decoded if each.areas]):
        return Findings()
    rows: list[Row] = []
    subject_rows: list[Row] = []
    for each in decoded:
        for area in each.areas:
            cells = accuracy_cells(area.interval(0, 1))
            rows.append({**key_of(area.area)._asdict(), "depth": None, "by": each.by, **cells, **each.cells})
            for subject, estimate in area.by_subject.items():
                fit = each.fits[area.area][subject]
                whose = {"group": area.area, "subject": subject, "by": each.by}
                sizes = {"n_units": fit.n_units, "n_repeats": fit.n_repeats}
                subject_rows.append({**whose, **accuracy_cells(estimate.with_interval(0, 1)), **sizes})
    scaled = ", z-scored over the stimuli" if options.zscore else ""
    return Findings(
        tables={TABLE.name: rows, "subjects": subject_rows},
        sections=partial(_sections, decoded, models, options),
        answer=_answer(decoded, models, options),
        methods=[
            f"Each subject's brain area was decoded alone, from its units' mean responses{scaled}. A response that was "
            "missing took that unit's mean, and a unit that lacked a whole class was left out."
        ],
        statistics_methods=over_subjects_in_words("accuracy", "images", [a for each in decoded for a in each.areas]),
    )


def _answer(decoded: Sequence[DecodedAreas], models: Models, options: DecodeOptions) -> Answer:
    """Give each area's accuracy with its numbers of units and repeats. The sentences speak of the first labelling."""
    rows = []
    for each in decoded:
        for area in each.areas:
            assert area.estimate
            fits = [each.fits[area.area][subject] for subject in area.by_subject]
            whose = [short(each.by) if len(decoded) > 1 else "", "" if area.area == WHOLE else short(area.area)]
            sizes = [_range_of([fit.n_units for fit in fits]), _range_of([fit.n_repeats for fit in fits])]
            rows.append([*whose, *value_and_interval(*area.estimate.with_interval(0, 1)), str(len(fits)), *sizes])
    first = decoded[0]
    has_intervals = any(area.interval()[1] is not None for area in first.areas)
    sentences = [
        _against_chance(first) if len(decoded) == 1 else f"Chance is {series(map(_chance_for, decoded))}.",
        "An area's accuracy grows with its units and its repeats, "
        + ("so it is not ranked among the models." if models else "so it is no property of the area alone."),
        f"Intervals are for {areas_generalise_to(first.cases, first.areas)}."
        if has_intervals
        else f"The {first.cases} are too few for an interval.",
    ]
    if options.across:
        sentences.insert(2, f"The read-out was trained at each {short(options.across)}, and tested at each other.")
    across = f", across {short(options.across)}" if options.across else ""
    text = f"How well can {' or '.join(options.by)} be read out of the brain{across}?"
    header = ["label", "brain area", "accuracy", "95% interval", "subjects", "units each", "repeats"]
    return Answer([Question.of(text, header, rows, sentences, f"{TABLE.name}.csv")])


def _range_of(counts: Sequence[float]) -> str:
    """Write some subjects' counts as one number, or as their range."""
    return " to ".join(dict.fromkeys(f"{round(end):,}" for end in (min(counts), max(counts))))


def _chance_for(decoded: DecodedAreas) -> str:
    return f"{number(decoded.cells['chance'])} for {short(decoded.by)}"


def _against_chance(decoded: DecodedAreas) -> str:
    """Say where a single area's interval lies. Counting those of several that pass chance would claim too much."""
    chance = decoded.cells["chance"]
    _, low, _ = decoded.areas[0].interval()
    if len(decoded.areas) > 1 or low is None:
        return f"Chance is {_chance_for(decoded)}."
    verb = "lies" if low > chance else "does not lie"
    return f"The interval {verb} above chance, which for {short(decoded.by)} is {number(chance)}."


def _sections(
    decoded: Sequence[DecodedAreas], models: Models, options: DecodeOptions, read_table: TableReader
) -> list[PageSection]:
    """Chart the areas beside the layers."""
    table = read_table(TABLE.name)
    by_labelling = {
        each.by: AreasAndLayers(
            table[table["by"] == each.by],
            each.areas,
            areas_generalise_to(each.cases, each.areas),
            [Reference("Chance", each.cells["chance"])],
        )
        for each in decoded
    }
    cases = series(dict.fromkeys(each.cases for each in decoded), "or")
    quantity = Quantity(TABLE.name, TABLE.value, Axis(ACCURACY.title), f"95% interval for new {cases}")
    title = f"Decoding across {options.across}" if options.across else "Decoding"
    note = "An area's accuracy grows with its units and its repeats."
    return [areas_section(title, note, "decoding-areas", quantity, by_labelling, models)]
