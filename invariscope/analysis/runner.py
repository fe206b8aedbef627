"""The steps that every analysis shares, from its options to its folder.

The runner guards and locks the folder, calls the analysis, and lets `Outcome` work out all that follows from its
scores. It then saves the tables, and hands the charts to `report/`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from invariscope.analysis import load_analysis
from invariscope.analysis.against import partners
from invariscope.analysis.folder import AnalysisFolder
from invariscope.analysis.outcome import Outcome
from invariscope.analysis.saved import Tables
from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, brief, keeping_notices, notify
from invariscope.io.frames import numeric
from invariscope.io.paths import without_working_folder
from invariscope.report.answers import answer_for_record
from invariscope.report.page import Page
from invariscope.report.page.stored import save_page
from invariscope.report.writing import write_figures_and_page
from invariscope.representations.collection import Representations
from invariscope.representations.from_runs import models_of
from invariscope.representations.listed import without_a_run
from invariscope.representations.selection import selected
from invariscope.representations.work import LayerWork, Team
from invariscope.store.analyses import save_tables
from invariscope.store.folder import RESULTS
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun


def analyse_runs(name: str, runs: Sequence[SavedRun], options: AnalysisOptions, team: Team | None = None) -> Tables:
    """Run the analysis of that name on the layers of saved runs that the options choose, or else on no layers."""
    with keeping_notices() as notices:
        layers = _layers_of(runs, options)
    return run_analysis(name, layers, options, [run.path / RESULTS for run in runs], notices, team)


def assist(name: str, runs: Sequence[SavedRun], options: AnalysisOptions, team: Team) -> None:
    """Take the steps of an analysis as a further process of its team, which computes its share and writes nothing."""
    work = LayerWork(team, getattr(options, "memory", None))
    analysis = load_analysis(name)
    analysis.run(
        analysis.with_controls(_layers_of(runs, options), options).with_work(work),
        options.model_copy(update={"out": None}),
    )


def _layers_of(runs: Sequence[SavedRun], options: AnalysisOptions) -> Representations:
    """Take the layers that the options choose from some runs."""
    if len({run.path.resolve() for run in runs}) < len(runs):
        raise InputError("A run is named twice.")
    if not runs:
        return without_a_run(options)
    also = [options.against or "", *(getattr(options, "beyond", None) or ())]
    return Representations.of(selected(models_of(runs), options, also), options)


def run_analysis(
    name: str,
    layers: Representations,
    options: AnalysisOptions,
    inputs: Sequence[Path] = (),
    earlier_notices: Sequence[str] = (),
    team: Team | None = None,
) -> Tables:
    """Run the analysis of that name, write its folder, and return its tables.

    Args:
        name: its name in `ANALYSES`.
        layers: what it works on.
        options: its own options.
        inputs: the files that the representations come from. The record has their digests.
        earlier_notices: those that were given while the representations were made.
        team: the devices that it may use. By default it computes alone on the CPU.
    """
    analysis = load_analysis(name)
    with keeping_notices() as notices:
        notices += earlier_notices
        layers = analysis.with_controls(layers, options)
        _check_against(layers, options)
        folder = AnalysisFolder(name, analysis, inputs, options)
        saved = folder.layer_results if inputs else None  # layers from memory have nothing to recognise them by
        layers = layers.with_work(LayerWork(team or Team(), getattr(options, "memory", None), saved))
        with folder.locked() as staging:
            findings = analysis.run(layers, options.model_copy(update={"out": folder.path}))
            outcome = Outcome(findings, layers, options)
            outcome.methods.write(staging)
            save_tables(outcome.shown_tables, staging)
            page = _saved_page(outcome, layers, folder, notices, staging)
            _save(outcome, folder, notices, staging)
        if page and not options.no_figures:
            write_figures_and_page(page, folder.path)
    tables = {name: numeric(table) for name, table in outcome.saved_tables().items()}
    return Tables(tables, outcome.shown_tables, folder.path, outcome.answer)


def _save(outcome: Outcome, folder: AnalysisFolder, notices: Sequence[str], staging: Path) -> None:
    """Write the CSV files, all steps' further files, and the record."""
    steps = outcome.findings
    entries = {key: value for step in steps for key, value in step.record.items()}
    if outcome.private:
        entries["private"] = outcome.private
    entries |= answer_for_record(outcome.answer)
    entries |= {"notices": list(map(without_working_folder, notices))}
    folder.save(
        staging,
        outcome.saved_tables(),
        {file: arrays for step in steps for file, arrays in step.arrays.items()},
        {path: content for step in steps for path, content in step.files.items()},
        {option: value for step in steps for option, value in step.settled_options.items()},
        entries,
    )


def _check_against(layers: Representations, options: AnalysisOptions) -> None:
    """Refuse a wrong `--against` or `--against-layer` before the work."""
    extra = [Key(model.label, "", layer.name) for model in layers.models for layer in model.info.extra_layers]
    partners(dict.fromkeys([*layers.by_key, *extra], 0.0), layers.models, options)


def _saved_page(
    outcome: Outcome, layers: Representations, folder: AnalysisFolder, notices: list[str], staging: Path
) -> Page | None:
    """Make the analysis's charts, and save them as data. A failure there gives a notice, since the numbers stand."""
    try:
        facts = [fact for step in outcome.findings for fact in step.facts]
        page = Page.of(
            folder.path.name,
            layers.models,
            outcome.answer,
            list(outcome.sections()),
            outcome.shown_tables,
            outcome.methods,
            notices,
            facts=[*facts, ("Analysed", f"{datetime.now(UTC):%Y-%m-%d}")],
            warnings=[warning for step in outcome.findings for warning in step.warnings],
            inputs=[str(path.absolute()) for path in folder.inputs],
        )
        save_page(page, staging)
    except OSError:
        raise
    except Exception as error:
        notify(f"The numbers are saved, and the figures failed ({brief(error)}).")
        return None
    return page
