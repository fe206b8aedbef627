"""`decode --brain` for a recording over time. A read-out is trained and tested at the same time, and at no other."""

from collections.abc import Callable
from dataclasses import replace

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import values_of
from invariscope.analysis.decode.tasks import ACCURACY, TABLE, DecodeOptions
from invariscope.analysis.holding_out import generalises_over
from invariscope.analysis.over_time.charts import AreaChart
from invariscope.analysis.over_time.courses import N_FLIPS
from invariscope.analysis.over_time.each_time import at_each_time
from invariscope.analysis.over_time.of_areas import (
    AreaStatistic,
    courses_of_areas,
    findings_of_areas,
    interval_in_words,
)
from invariscope.io.frames import numeric
from invariscope.report.answers import number
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import Reference


def decode_over_time(
    layers: Representations,
    brain: BrainData,
    options: DecodeOptions,
    decode: Callable[[Representations, BrainData | None], Findings],
) -> Findings:
    """Decode the areas at each time, and the layers once. `decode` does either."""
    assert brain.times
    no_layers = layers.without_layers()
    found = at_each_time(no_layers, brain, options, lambda at_time, _: decode(no_layers, at_time))
    tables = {name: table for name, table in found.timed_tables.items() if name != "folds" or not layers.models}
    areas = numeric(tables[TABLE.name])
    chance = {str(by): float(value) for by, value in areas.groupby("by", sort=False)["chance"].mean().items()}
    subjects = numeric(tables["subjects"]).rename(columns={TABLE.value: "score"})
    statistic = AreaStatistic("accuracy", subjects, chance)
    courses = courses_of_areas(statistic, brain.kind, brain.times, N_FLIPS, options.seed)
    cases = values_of(options.by) if options.across else generalises_over(options)
    chart = AreaChart(
        ACCURACY.title,
        "decoding-over-time",
        TABLE.name,
        areas.rename(columns={"layer": "area", TABLE.value: "value", "ci_low": "low", "ci_high": "high"}),
        interval_in_words(cases, brain),
        {by: Reference("Chance", value) for by, value in chance.items()},
        courses,
        "An area's accuracy grows with its units and its repeats.",
    )
    by, first_chance = next(iter(chance.items()))
    across = f", across {options.across}" if options.across else ""
    question = f"When can {' or '.join(options.by)} be read out of the brain{across}?"
    notes = [f"Chance for {by} is {number(first_chance)}.", "The intervals are not corrected for the number of times."]
    of_areas = findings_of_areas(statistic, courses, [chart], question, notes)
    return replace(found, timed_tables=tables).then(of_areas, *([decode(layers, None)] if layers.models else []))
