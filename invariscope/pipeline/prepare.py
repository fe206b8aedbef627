"""All that is checked and decided before the first image runs. Rank 0 does it, and broadcasts the plan."""

import time
from dataclasses import dataclass, replace
from typing import Any

from invariscope.distributed.world import World
from invariscope.engine.plan import Plan, Work, without
from invariscope.errors import notify
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model, choose_measures, examine_models
from invariscope.store.folder import RunFolder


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


def prepare(inputs: Inputs, world: World, free: int | None, folder: RunFolder | None) -> RunPlan:
    """`free` is the memory of the rank that has least. A dry run has no folder."""
    settings, run, started = inputs.settings, inputs.settings.run, time.monotonic()
    if folder:
        folder.check_usable(["pairs", *(name for name, measure in MEASURES.items() if measure.columns)])
    if run.precision == "tf32" and world.accelerator != "cuda":
        notify("--precision tf32 needs a CUDA GPU. This run is plain float32.")
    stimuli = inputs.stimuli
    design = Design(
        stimuli.ids, stimuli.categories, stimuli.codes(), (), run.nan == "omit", world.accelerator == "cuda"
    )
    design = replace(design, measures=choose_measures(run.measures, design))
    digests = stimuli.digests()
    examined = examine_models(inputs, design.measures)
    models = [model for model in examined if model.targets]
    identity = provenance.identity_of(settings, models, digests, design.measures)
    plan = RunPlan(design, [], digests, identity, provenance.config_of(settings, examined, design.measures), started)
    if folder and folder.holds_finished(identity):
        notify(f"{folder.path} holds this run, finished. Nothing was computed again.")
        return plan

    free = free and free - max(model.profile.weight_bytes for model in models)
    for model in models:
        work = budget.work_of(model, design, world)
        if done := folder.passes(model.position).done() if folder else []:
            notify(f"Going on from the passes that {folder and folder.path} holds.")
        left = replace(work, pieces=without(work.pieces, done))
        plan.models.append(ModelPlan(**vars(model), work=work, plan=budget.plan_for(model.info.label, left, run, free)))
    if folder:
        budget.check_host([model.work for model in plan.models])
        folder.claim(identity)
        figures = [budget.figures_of(model.work, model.plan) for model in plan.models]
        folder.check_room(sum(each["result_bytes"] + each["progress_bytes"] for each in figures))
    return plan
