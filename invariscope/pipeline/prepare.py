"""All that is checked and decided before the first image runs. Rank 0 does it, and broadcasts the plan."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from invariscope.config.measures import named_measures
from invariscope.config.transforms import views_of
from invariscope.distributed.world import World
from invariscope.engine import memory
from invariscope.engine.plan import Plan, Work, without
from invariscope.errors import notify
from invariscope.measures.base import Design, make_measure
from invariscope.models.backbone import weights_digest
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.budget import Decoding
from invariscope.pipeline.extending import check_extends, with_kept
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model, choose_measures, examine_models
from invariscope.report.methods import METHODS_FILES
from invariscope.report.score_answers import CONTROLS_TABLE
from invariscope.scores.ranking import RANKING
from invariscope.store import older
from invariscope.store.folder import JobFolder, read_record
from invariscope.store.identity import Identity, differences
from invariscope.store.passes import PassStore

_PLAINLY = Decoding(threads=1, keep=False)


@dataclass(frozen=True)
class ModelPlan(Model):
    """One model of a run, with all its work and the plan for it."""

    work: Work
    plan: Plan
    """The plan for that part of the work which no saved pass has done yet."""


@dataclass(frozen=True)
class RunPlan:
    """All that rank 0 has decided about a run. It is sent to the other ranks."""

    design: Design
    models: list[ModelPlan]
    """The models to run. The list is empty if the folder already holds this run, finished."""
    digests: dict[str, str]
    identity: Identity
    config: dict[str, Any]
    started: float
    image_digests: dict[str, bytes]
    """The digest of each image by its id, as rank 0 found it. The other ranks check their copies against these."""
    decoding: Decoding = _PLAINLY

    def passes(self, model: Model, folder: JobFolder) -> PassStore:
        """Open the store of one model's finished passes."""
        identity = provenance.identity_of_model(self.identity, model.info.label)
        if model.earlier_views:
            identity = {**identity, "earlier views": len(model.earlier_views)}
        return PassStore(folder.parts_folder(model.position), identity)


def prepare(inputs: Inputs, world: World, free: int | None, folder: JobFolder | None) -> RunPlan:
    """Check a run's input and plan its passes. `free` is the least memory of any rank. A dry run has no folder."""
    settings = inputs.settings
    run = inputs.settings.run
    started = time.monotonic()
    known = {name: make_measure(name, options) for name, options in settings.measure_options.items()}
    if folder:
        tables = [name for measure in known.values() for name in (*measure.tables, *measure.derived_tables)]
        tables += [CONTROLS_TABLE, RANKING]
        others = ["stimuli.csv", "results.h5", "config.yaml", "logs", *METHODS_FILES]
        folder.check_usable([*(f"{name}.csv" for name in tables), *others])
    if run.precision == "tf32" and world.accelerator != "cuda":
        notify("--precision tf32 needs a CUDA GPU. This run is plain float32.")
    stimuli = inputs.stimuli
    design = Design(
        stimuli.ids,
        stimuli.categories,
        stimuli.codes(),
        omit=run.nan == "omit",
        on_gpu=world.accelerator == "cuda",
        seed=run.seed,
        views=views_of(run.transforms) if run.transforms else (),
    )
    measures = choose_measures(known, run.measures, design)
    design = replace(design, measures=list(measures))
    digests = stimuli.digests()
    examined = examine_models(inputs, design, measures, world.device if memory.has_gpu(world.device) else None)
    models = [model for model in examined if model.targets]
    identity = provenance.identity_of(settings, stimuli, models, digests)
    config = provenance.config_of(settings, examined, [name for name in measures if name in named_measures()])
    plan = RunPlan(design, [], digests, identity, config, started, stimuli.survey.image_digests)
    if run.extend and run.out:
        stored = _in_todays_form(
            inputs, models, (folder.lock_finished() if folder else read_record(run.out))["identity"], identity
        )
        check_extends(stored, identity)
        is_finished = bool(folder) and not differences(stored, identity)
        models = [with_kept(model, stored) for model in models]
    else:
        compare = partial(_differences, inputs, models)
        is_finished = bool(folder and folder.holds_finished(identity, compare, essential=["results.h5"]))
    if folder and is_finished:
        notify(f"{folder.path} holds this run, finished. Nothing was computed again.")
        return plan

    works = [budget.work_of(model, world, stimuli.survey.deep) for model in models]
    left = []
    for model, work in zip(models, works, strict=True):
        if done := plan.passes(model, folder).done() if folder else []:
            notify(f"Going on from the passes that {folder and folder.path} holds.")
        left.append(replace(work, shards=without(work.shards, done)))
    free = free and free - max(model.profile.weight_bytes for model in models)
    plans, decoding = budget.make_plans(models, left, stimuli.survey, world, run, free)
    planned = [
        ModelPlan(**vars(model), work=work, plan=model_plan)
        for model, work, model_plan in zip(models, works, plans, strict=True)
    ]
    plan = replace(plan, models=planned, decoding=decoding)
    if folder:
        budget.check_host([model.work for model in plan.models])
        folder.claim(identity, extends=run.extend)
        figures = [budget.plan_summary(model.work, model.plan) for model in plan.models]
        needed = sum(each["result_bytes"] + each["progress_bytes"] for each in figures)
        needed += (folder.path / "results.h5").stat().st_size if run.extend else 0  # it is copied into the new one
        folder.check_room(needed, "Leaving correlation out of --measures needs less.")
    return plan


def _differences(inputs: Inputs, models: Sequence[Model], stored: Identity, wanted: Identity) -> list[str]:
    """Say how a stored run differs from the wanted one, in whichever format it was saved."""
    return differences(_in_todays_form(inputs, models, stored, wanted), wanted)


def _in_todays_form(inputs: Inputs, models: Sequence[Model], stored: Identity, wanted: Identity) -> Identity:
    """Translate a stored run's identity if an older format wrote it, so that it can be compared with the wanted one."""

    def digest_of_used(label: str) -> str:
        """Digest a model's weights up to its last layer, as the older formats did."""
        model = next(model for model in models if model.info.label == label)
        return weights_digest(inputs.backbone(model.position), model.profile.used)

    return older.with_three_keys(stored, wanted, digest_of_used) if older.is_older_identity(stored) else stored
