"""An analysis's folder: who may write in it, and how its tables, its arrays and its record get there."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from invariscope.analysis.base import Analysis
from invariscope.config.analyses import AnalysisOptions, DeviceOptions
from invariscope.config.baselines import BaselineName
from invariscope.errors import InputError, as_input_error, some
from invariscope.io.digests import digest, file_digest
from invariscope.io.frames import write_csv
from invariscope.io.paths import is_typed_relative, relative_to
from invariscope.io.safe_writing import ALONE, Fate, atomic_directory, check_writable, new_folder, state_of, write_json
from invariscope.report.methods import METHODS_FILES
from invariscope.representations.orders import ORDERS
from invariscope.stats.arrays import Arrays
from invariscope.store.analyses import ANALYSIS_FORMAT
from invariscope.store.folder import CHARTS, TABLES, is_whole, signs_of_results, size_and_checksum
from invariscope.store.layer_results import LayerResults
from invariscope.version import VERSION

_FILE_OPTIONS = ("brain", "ids", "labels", "trials")
"""The options that name files. Two analyses are the same if those files have the same content, wherever they lie."""
_OPTIONS_OF_OUTPUT = {"out", "no_figures", "matrix_range", "save_model", *DeviceOptions.model_fields}
"""The options that change no number, and so may differ when the same analysis is repeated."""


class AnalysisFolder:
    """The same analysis may be written here again. Anything else that it would overwrite is kept."""

    def __init__(self, name: str, analysis: Analysis[Any], inputs: Sequence[Path], options: AnalysisOptions) -> None:
        self.path = options.out.expanduser().absolute() if options.out else new_folder(f"{analysis.noun}s")
        self.inputs = [*inputs, *_named_files(options)]
        self._analysis = analysis
        self._record = self.path / f"{name}.json"
        self._unfinished = self.path / f"{name}.unfinished.json"  # a copy of the record, while the files move in
        self._options = options.model_dump(mode="json", exclude=_OPTIONS_OF_OUTPUT)
        self._file_options = _file_options(options)
        self._trials = {Path(name).expanduser() for name in getattr(options, "trials", None) or ()}
        self._earlier: dict[str, Any] | None = None  # the record of this same analysis, if the folder holds it
        self._digesting: Future[dict[Path, str]] | None = None
        self.layer_results = LayerResults(self.path, self._identity)

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Refuse a folder that is not free, lock it, and yield the place to `save` in.

        What was saved moves into the folder when the block ends. If it fails, a folder that was made for it is removed.
        """
        check_writable(self.path)
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            with atomic_directory(self.path, self._fate, self._unfinished.name, self._record.name, True) as staging:
                unsettled = {name for name in self._analysis.settles if self._options[name] is None}
                given = {name: value for name, value in self._options.items() if name not in unsettled}
                self._check(given, self._analysis.files)
                self._inputs_at_start = self._states_of_inputs()
                with ThreadPoolExecutor(1) as pool:  # large inputs take seconds to digest, and a core is often idle
                    self._digesting = pool.submit(self._digest_inputs)
                    yield staging
            self._unfinished.unlink(missing_ok=True)
            self.layer_results.remove()
        finally:
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()  # only if it is empty

    def save(
        self,
        staging: Path,
        tables: Mapping[str, pd.DataFrame],
        arrays: Mapping[str, Arrays],
        files: Mapping[str, bytes | Path],
        settled_options: Mapping[str, Any],
        entries: Mapping[str, Any],
    ) -> None:
        """Write the tables, the HDF5 files, the further `files`, and the record with its further `entries`."""
        options = self._options | dict(settled_options)
        if changed := [
            str(path) for path, state in self._states_of_inputs().items() if state != self._inputs_at_start[path]
        ]:
            raise InputError(f"{some(changed)} changed while the analysis was reading it. Run the command again.")
        self._check(options, ())
        for name, table in tables.items():
            write_csv(staging / f"{name}.csv", [table])
        for name, datasets in arrays.items():
            # A Python file and no chunk cache make a full disk an ordinary OSError.
            with (staging / f"{name}.h5").open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
                for path, values in datasets.items():
                    file.create_dataset(
                        path, data=values, dtype=h5py.string_dtype() if values.dtype == object else None
                    )
        for name, content in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, staging / name)
            else:
                (staging / name).write_bytes(content)
        written = {path.relative_to(staging).as_posix(): path for path in sorted(staging.rglob("*")) if path.is_file()}
        record = {
            "format_version": ANALYSIS_FORMAT,
            "options": {name: self._saved_option(name, value) for name, value in options.items()},
            "inputs": {self._saved_path(path): digest for path, digest in self._digests.items()},
            "versions": {"invariscope": VERSION} | {name: metadata.version(name) for name in ("numpy", "scipy")},
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            **entries,
            "files": (self._earlier or {}).get("files", {})
            | {name: size_and_checksum(path) for name, path in written.items()},
        }
        for name in (self._unfinished.name, self._record.name):
            write_json(staging / name, record)

    def _fate(self, path: Path) -> Fate:
        """Replace what this analysis wrote before, keep what was changed since, and refuse anything else."""
        name = path.relative_to(self.path).as_posix()
        earlier = self._earlier
        if earlier is None:
            return "refuse"
        is_ours = name == TABLES and earlier["format_version"] > 1
        if is_ours or name in (self._record.name, self._unfinished.name, CHARTS):
            return "replace"
        if "files" not in earlier:  # an earlier release did not list them
            return "keep"
        return "refuse" if name not in earlier["files"] else "replace" if is_whole(self.path, name, earlier) else "keep"

    def _saved_option(self, name: str, value: Any) -> Any:
        """Give an option's value as the record keeps it."""
        if name not in self._file_options:
            return value
        return (
            [self._saved_path(Path(each)) for each in value]
            if isinstance(value, list)
            else self._saved_path(Path(value))
        )

    def _saved_path(self, path: Path) -> str:
        """Spell an input's path for the record. A file of trials gets a number, since its name may be a person's."""
        path = path.expanduser()
        if path in self._trials:
            path = path.with_name(f"<file {self._numbers[path]}>")
        return relative_to(path.absolute(), self.path) if is_typed_relative(path) else str(path)

    @cached_property
    def _numbers(self) -> dict[Path, int]:
        """The number of each file of trials, from 1."""
        return {path: n for n, path in enumerate((path for path in self.inputs if path in self._trials), 1)}

    @cached_property
    def _digests(self) -> dict[Path, str]:
        """The digest of each file that the analysis reads."""
        return self._digesting.result() if self._digesting else self._digest_inputs()

    def _identity(self) -> str:
        """Digest all that a layer's result depends on: the inputs, the options and this version of the code."""
        options = {name: value for name, value in self._options.items() if name not in self._file_options}
        return digest([json.dumps([self._record.name, VERSION, options, list(self._digests.values())]).encode()])

    def _digest_inputs(self) -> dict[Path, str]:
        """Read each input whole, unless that has been done."""
        if "_digests" in vars(self):
            return self._digests
        with as_input_error("Cannot read an input", "Check the paths."):
            return {path: file_digest(path).hex() for path in self.inputs}

    def _states_of_inputs(self) -> dict[Path, tuple[int, ...]]:
        """Note enough of each input to see whether it is written again.

        One that is missing is refused by its reader.
        """
        return {path: state_of(path) if path.exists() else () for path in self.inputs}

    def _check(self, options: Mapping[str, Any], file_names: Sequence[str]) -> None:
        """Refuse the folder if it holds another analysis, or any of these files without being this analysis's."""
        record = self._unfinished if self._unfinished.exists() else self._record
        if not record.exists():
            taken = [name for name in signs_of_results(self.path) if name != ALONE]
            taken += [
                name
                for name in ("report.html", "figures", TABLES, CHARTS, *METHODS_FILES, *file_names)
                if (self.path / name).exists()
            ]
            if taken:
                raise InputError(f"--out: {self.path} holds {some(taken)}. Give this analysis a folder of its own.")
            return
        with as_input_error(f"--out: {record} is damaged, or another program's", "Choose another."):
            saved = self._earlier = json.loads(record.read_bytes())
            changes = [
                f"--{name.replace('_', '-')}"
                for name, value in options.items()
                if name not in self._file_options and (saved["options"].get(name) or None) != (value or None)
            ]
            if list(saved["inputs"].values()) != list(self._digests.values()):
                changes.append("the inputs")
        if changes:
            raise InputError(
                f"{self.path} holds another analysis. It differs in: {some(changes)}.\nChoose another --out."
            )


def _file_options(options: AnalysisOptions) -> dict[str, Any]:
    """Give the options that name files. `--ids` may name an order instead."""
    given = {name: value for name in _FILE_OPTIONS if (value := getattr(options, name, None))}
    return {
        name: value for name, value in given.items() if name != "ids" or str(value) not in ORDERS or value.is_file()
    }


def _named_files(options: AnalysisOptions) -> Iterator[Path]:
    """Yield the path of each file that the options name."""
    for given in _file_options(options).values():
        yield from (Path(name).expanduser() for name in (given if isinstance(given, list) else [given]))
    for name in (*(getattr(options, "baselines", None) or ()), *(getattr(options, "beyond", None) or ())):
        yield from filter(None, [BaselineName.of(name).file])
