"""What the answer says of the brain areas' own invariance and tolerance."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.analysis.brain_words import areas_generalise_to
from invariscope.errors import counted, series, some
from invariscope.io.frames import Row
from invariscope.report.answers import Answer, Question, main_models, name_of, number, value_and_interval
from invariscope.report.styles import short
from invariscope.representations.collection import Representations
from invariscope.scores.areas import AreaGap, AreaScore, differ_in_stimuli
from invariscope.scores.descriptions import LABELLING
from invariscope.stats.across import TOLERANCE
from invariscope.store.records import WHOLE

ByLabelling = Mapping[str, Sequence[AreaScore]]


def invariance_answer(
    by_labelling: ByLabelling,
    gaps: Mapping[str, Sequence[AreaGap]],
    of_layers: Sequence[Row],
    layers: Representations,
    cases: str,
) -> Answer:
    """Give each area's relative invariance. The sentences speak of the first labelling."""
    if not by_labelling:
        return Answer()
    by, areas = next(iter(by_labelling.items()))
    which = f" by {short(by)}" if len(by_labelling) > 1 else ""
    sentences = _most_and_least(areas, f"relative invariance{which}", gaps[by])
    sentences += _steps(areas, gaps[by])
    if any(area.estimate for area in areas):
        sentences += _range_of_layers([row for row in of_layers if row["by"] == by], layers, areas)
    sentences.append(
        "Relative invariance is the share of the difference between images that is ignored within a label."
    )
    sentences += _caveats(by_labelling, cases)
    text = f"How much does the brain itself group the images by {some(by_labelling, 4).replace(', ', ', or by ')}?"
    question = Question.of(text, *_table(by_labelling, "relative invariance"), sentences, "areas.csv")
    return Answer([question], opens_on={LABELLING.title: by})


def tolerance_answer(
    by_labelling: ByLabelling, gaps: Sequence[AreaGap], across: str, of_pairs: Sequence[Row], cases: str
) -> Answer:
    """Give each area's pooled tolerance. `of_pairs` has the first area's rows for each two different levels."""
    by, areas = next(iter(by_labelling.items()))
    sentences = _most_and_least(areas, f"tolerance by {short(by)}" if len(by_labelling) > 1 else TOLERANCE, gaps)
    sentences += _steps(areas, gaps)
    ends = sorted((row for row in of_pairs if row[TOLERANCE] is not None), key=lambda row: row[TOLERANCE])
    if len(areas) == 1 and len(ends) > 1:
        lowest, highest = (
            f"{number(row[TOLERANCE])} ({short(row['level_a'])} and {short(row['level_b'])})"
            for row in (ends[0], ends[-1])
        )
        sentences.append(f"Between two levels it runs from {lowest} to {highest}.")
    sentences.append(
        f"Tolerance is 1 if {short(across)} makes no difference, and 0 if one {short(by)} at two levels is no more "
        "alike than two are."
    )
    sentences += _caveats(by_labelling, cases)
    text = f"How tolerant is the brain to a change of {short(across)}?"
    return Answer([Question.of(text, *_table(by_labelling, TOLERANCE), sentences, "tolerance_across.csv")])


def _table(by_labelling: ByLabelling, statistic: str) -> tuple[list[str], list[list[str]]]:
    """Make the header, and a row for each labelling and area."""
    rows = []
    for by, areas in by_labelling.items():
        for area in areas:
            whose = [short(by) if len(by_labelling) > 1 else "", "" if area.area == WHOLE else short(area.area)]
            rows.append([*whose, *_written(area), str(len(area.by_subject) or "")])
    return ["label", "brain area", statistic, "95% interval", "subjects"], rows


def _written(area: AreaScore) -> tuple[str, str]:
    """Write an area's value and its interval."""
    if area.estimate is None:
        return "undefined", ""
    value, interval = value_and_interval(*area.estimate.with_interval(high=1 if area.is_lower_bound else np.inf))
    return f"at least {value}" if area.is_lower_bound else value, interval


def _most_and_least(areas: Sequence[AreaScore], statistic: str, gaps: Sequence[AreaGap]) -> list[str]:
    """Name the areas with the highest and the lowest value, and say whether they differ. Lower bounds have no order."""
    values = {area.area: area.estimate.value for area in areas if area.estimate and not area.is_lower_bound}
    ordered = sorted((area for area in areas if area.area in values), key=lambda area: values[area.area])
    if len(ordered) < 2:
        only = ordered or [area for area in areas if area.estimate and len(areas) == 1]
        return [f"The {statistic} of {short(area.name)} is {_written(area)[0]}." for area in only]
    lowest, highest = ordered[0], ordered[-1]
    gap = next(gap for gap in gaps if set(gap[:2]) == {lowest.area, highest.area})
    start = "Of the areas with a corrected value, the" if len(ordered) < len(areas) else "The"
    first = f"{start} {statistic} is highest in {short(highest.name)} and lowest in {short(lowest.name)}"
    if gap.verdict is None:
        return [f"{first}, which were not tested against each other."]
    if not gap.scope:
        return [f"{first}, which {'do not clearly differ' if gap.verdict == 'unclear' else 'clearly differ'}."]
    # The test then rests on other data than the two means, and may even point the other way.
    verb = "does not clearly differ from" if gap.verdict == "unclear" else f"is clearly {gap.verdict} than"
    return [f"{first}.", f"Compared {gap.scope}, {short(gap.area_a)} {verb} {short(gap.area_b)}."]


def _steps(areas: Sequence[AreaScore], gaps: Sequence[AreaGap]) -> list[str]:
    """Say where the value clearly rises or falls from one area to the next, if all those steps were tested."""
    verdicts = {gap[:2]: gap.verdict for gap in gaps}
    steps = list(itertools.pairwise(area.area for area in areas))
    if len(steps) < 2 or not all(verdicts[step] for step in steps):
        return []
    order = f"In the order {some((short(area.area) for area in areas), 5)}"
    clauses = []
    for verb, verdict in (("rises", "lower"), ("falls", "higher")):
        found = [step for step in steps if verdicts[step] == verdict]
        if len(found) == len(steps):
            return [f"{order}, it clearly {verb} at each step."]
        if len(found) > 2:
            clauses.append(f"{verb} at {len(found)} of the {len(steps)} steps")
        elif found:
            clauses.append(f"{verb} {series(f'from {short(first)} to {short(second)}' for first, second in found)}")
    if not clauses:
        return [f"{order}, no single step is clear."]
    return [f"{order}, it clearly {', and '.join(clauses)}."]


def _range_of_layers(rows: Sequence[Row], layers: Representations, areas: Sequence[AreaScore]) -> list[str]:
    """Say over what range the networks' layers lie."""
    models = main_models(layers.models)
    labels = {model.label for model in models}
    values = np.array([row["relative"] for row in rows if row["model"] in labels], float)
    if not len(values := values[np.isfinite(values)]):
        return []
    whose = name_of(models[0]) if len(models) == 1 else f"the {counted(len(models), 'model')}"
    images = "all images that any subject or area has" if differ_in_stimuli(areas) else "the same images"
    if len(values) == 1:
        return [f"On {images}, that of {whose} is {number(values[0])}."]
    return [f"On {images}, the layers of {whose} run from {number(values.min())} to {number(values.max())}."]


def _caveats(by_labelling: ByLabelling, cases: str) -> list[str]:
    """Say what the intervals are for, and what became of the trial noise."""
    areas = [area for of_labelling in by_labelling.values() for area in of_labelling]
    sentences = []
    are_similarities = areas[0].is_of_similarities
    has_bounds = any(area.is_lower_bound for area in areas)
    if are_similarities and any(area.estimate for area in areas):
        sentences.append(
            "The similarities are taken as correlations, which are 1 for identical images. Noise, or a narrower scale, "
            "makes the value a lower bound."
        )
    elif has_bounds and not are_similarities:
        sentences.append("Where a subject lacks repeats, its trial noise stays in, and the value is a lower bound.")
    if undefined := dict.fromkeys(short(area.name) for area in areas if area.estimate is None):
        data = "the similarities lie outside −1 to 1, or" if are_similarities else "the data"
        sentences.append(
            f"There is no value for {some(undefined, 3)}, where {data} do not clearly tell the images apart."
        )
    if any(_written(area)[1] for area in areas):
        sentences.append(f"Intervals are for {areas_generalise_to(cases, areas)}.")
    elif len(undefined) < len(areas):
        start = "In some subject, the" if cases != "subjects" and differ_in_stimuli(areas) else "The"
        sentences.append(f"{start} {cases} are too few for an interval.")
    if any(area.estimate and not area.is_lower_bound for area in areas):
        sentences.append(f"{'Elsewhere, trial' if has_bounds else 'Trial'} noise is corrected for.")
    return sentences
