"""What each command does with its arguments, and prints. Only `run`, `metamers` and `layers` load PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from invariscope import api
from invariscope.analysis import load_analysis
from invariscope.api import load, open_run
from invariscope.config.fields import check
from invariscope.config.options import ReportOptions
from invariscope.errors import InputError

if TYPE_CHECKING:
    from invariscope.report.answers import Answer


def run(values: dict[str, Any]) -> None:
    """Do a run, and print the answer and the folder. Under a launcher, only rank 0 prints."""
    from invariscope.config.settings import resolve
    from invariscope.distributed.launchers import find_launcher
    from invariscope.pipeline.start import start_run

    folder = start_run(resolve(values))
    launcher = find_launcher()
    if folder and not (launcher and launcher.rank):
        from invariscope.report.runs import Report

        _finish(Report.of_runs([open_run(folder)]).answer, f"Results: {folder}")


def metamers(values: dict[str, Any]) -> None:
    """Grow metamers, and print the answer and the folder. Only rank 0 prints."""
    from invariscope.distributed.launchers import find_launcher
    from invariscope.synthesis.start import start_metamers

    folder = start_metamers(values)
    launcher = find_launcher()
    if folder and not (launcher and launcher.rank):
        _finish(load(folder).whole_answer, f"Metamers: {folder}")


def layers(values: dict[str, Any]) -> None:
    """Print each model's layers with their depths and shapes. Pretrained weights are not downloaded for this."""
    from invariscope.config.settings import resolve

    everything = values.pop("all")
    settings = resolve(values | {"stimuli": "builtin:textures"})

    from invariscope.models.backbone import examine, load_backbone, spec_of
    from invariscope.models.discovery.layers import no_such_layer

    for entry in settings.entries:
        if entry.control_for:
            continue
        downloads = entry.weights == "pretrained" and ".py:" not in entry.model
        wanted = replace(spec_of(entry, 0), weights="random" if downloads else entry.weights)
        profile = examine(load_backbone(wanted), wanted)
        choice = profile.choice
        if not choice.layers:
            raise no_such_layer(choice.unmatched[0], choice.names)
        print("{} at {}x{}".format(entry.label, *profile.preprocessing.size))
        rows = []
        for layer in choice.layers:
            shape = "x".join(str(n) for n, axis in zip(layer.shape, layer.layout.axes, strict=True) if axis != "N")
            kinds = " ".join(kind for kind in layer.widths if kind in entry.source.features)
            place = ("input of " if layer.point.side == "input" else "") + layer.point.path
            rows.append((layer.name, f"{layer.depth:.3f}", shape, str(layer.layout), kinds, place))
        print(tabulate(rows, ("layer", "depth", "shape", "axes", "features", "module"), "plain", disable_numparse=True))
        more = choice.names if everything else [*choice.extras, "module paths (see --all)"]
        print(f"--layers also takes: {', '.join(more)}\n")


def analyse(name: str, values: dict[str, Any]) -> None:
    """Run the analysis of that name, and print its answer. Where ranks share it, only rank 0 prints."""
    from invariscope.distributed.launchers import find_launcher

    tables = api.analyse(name, **values)
    if values.get("devices") not in (None, "1") and (launcher := find_launcher()) and launcher.rank:
        return
    _finish(tables.whole_answer, f"{load_analysis(name).noun.capitalize()}: {tables.path}")


def report(values: dict[str, Any]) -> None:
    """Draw the figures and the page of saved runs, or of one analysis, again, and print their answer."""
    from invariscope.analysis.saved import Tables
    from invariscope.report.runs import write_report

    paths = values.pop("runs")
    opened = [load(path) if len(paths) == 1 else open_run(path) for path in paths]
    options = check(ReportOptions, values)
    if isinstance(opened[0], Tables):
        answer = opened[0].whole_answer
        folder = opened[0].draw_again(options)
    else:
        written, folder = write_report(opened, options)
        answer = written.answer
    _finish(answer, f"Report: {folder / 'report.html'}")


def export(values: dict[str, Any]) -> None:
    """Write a run's distances, features or coordinates for another tool."""
    from invariscope.store.export import export

    export(
        open_run(values["run"]), Path(values["to"]).expanduser(), values["level"], values["overwrite"], values["what"]
    )
    print(f"Exported: {values['to']}")


def data(values: dict[str, Any]) -> None:
    """Download a public set and print its folder. Without a name, list the sets."""
    from invariscope.datasets.folder import listing

    if values["name"] is None and values["to"] is not None:
        raise InputError("Name the set to download, as in `invariscope data v4 --to v4`.")
    print(listing() if values["name"] is None else api.data(values["name"], values["to"]))


def _finish(answer: "Answer", place: str) -> None:
    """Print what a command ends with: the answer, and where the results are."""
    print(*filter(None, [answer.as_text(), place]), sep="\n\n")
