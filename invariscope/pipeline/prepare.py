"""All that is checked and decided before the first image runs. Rank 0 does it, and broadcasts the plan."""

import time
from dataclasses import dataclass, replace
from typing import Any, get_args

from invariscope.config.options import MeasureName
from invariscope.config.transforms import views_of
from invariscope.distributed.world import World
from invariscope.engine import memory
from invariscope.engine.plan import Plan, Work, without
from invariscope.errors import notify
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.budget import Decoding
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model, choose_measures, examine_models
from invariscope.store.folder import RunFolder

_PLAINLY = Decoding(threads=1, keep=False)


@dataclass(frozen=True)
class ModelPlan(Model):
    work: Work
    plan: Plan
    """For what is left of the work."""


@dataclass(frozen=True)
class RunPlan:
    design: Design
    models: list[ModelPlan]
    """None if the folder holds this run, finished."""
    digests: dict[str, str]
    identity: dict[str, Any]
    config: dict[str, Any]
    started: float
    seals: dict[str, bytes]
    """Of each image, as rank 0 digested it."""
    decoding: Decoding = _PLAINLY


def prepare(inputs: Inputs, world: World, free: int | None, folder: RunFolder | None) -> RunPlan:
    """`free` is the memory of the rank that has least. A dry run has no folder."""
    settings, run, started = inputs.settings, inputs.settings.run, time.monotonic()
    if folder:
        folder.check_usable(["pairs", *(name for name, measure in MEASURES.items() if measure.columns)])
    if run.precision == "tf32" and world.accelerator != "cuda":
        notify("--precision tf32 needs a CUDA GPU. This run is plain float32.")
    stimuli = inputs.stimuli
    views = views_of(run.transforms) if run.transforms else ()
    options = run.nan == "omit", world.accelerator == "cuda", run.seed, views, run.save_features or ()
    design = Design(stimuli.ids, stimuli.categories, stimuli.codes(), (), *options)
    design = replace(design, measures=choose_measures(run.measures, design))
    digests = stimuli.digests()
    examined = examine_models(inputs, design, world.device if memory.has_gpu(world.device) else None)
    models = [model for model in examined if model.targets]
    named = [name for name in design.measures if name in get_args(MeasureName)]
    identity = provenance.identity_of(settings, stimuli, models, digests, named)
    config = provenance.config_of(settings, examined, named)
    plan = RunPlan(design, [], digests, identity, config, started, stimuli.survey.seals)
    if folder and folder.holds_finished(identity):
        notify(f"{folder.path} holds this run, finished. Nothing was computed again.")
        return plan

    works, left = [budget.work_of(model, world, stimuli.survey.deep) for model in models], []
    for model, work in zip(models, works, strict=True):
        if done := folder.passes(model.position, identity).done() if folder else []:
            notify(f"Going on from the passes that {folder and folder.path} holds.")
        left.append(replace(work, pieces=without(work.pieces, done)))
    free = free and free - max(model.profile.weight_bytes for model in models)
    plans, decoding = budget.make_plans(models, left, stimuli.survey, world, run, free)
    planned = [
        ModelPlan(**vars(model), work=work, plan=own) for model, work, own in zip(models, works, plans, strict=True)
    ]
    plan = replace(plan, models=planned, decoding=decoding)
    if folder:
        budget.check_host([model.work for model in plan.models])
        folder.claim(identity)
        figures = [budget.figures_of(model.work, model.plan) for model in plan.models]
        folder.check_room(sum(each["result_bytes"] + each["progress_bytes"] for each in figures))
    return plan
