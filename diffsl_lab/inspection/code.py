"""A model's code at each stage and pass, and where its time goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from diffsl_lab.errors import Span
from diffsl_lab.model import Model
from diffsl_lab.profiling import TimeProfile, profile
from diffsl_lab.request import pose
from diffsl_lab.stages.listings import Listing, listing
from diffsl_lab.stages.locations import merged_sources
from diffsl_lab.stages.passes import Pass, passes


def code_listing(
    model: Model, name: str, stage: str, target: str | None, derivative: str | None, fused: bool
) -> Listing:
    """Return what `Model.ir` does, with the source of each line and a summary of each loop."""
    return listing(model._core, name, stage, target, derivative, fused)


def code_passes(model: Model, name: str, target: str | None, derivative: str | None) -> list[Pass]:
    return passes(model._core, name, target, derivative)


def stand_ins(model: Model) -> dict[Span, Span]:
    """Return, for each span whose loop was merged into another's, the span that the code bears."""
    merged = merged_sources(model._core.compiled.lowered)
    return {own: first for first, all_own in merged.items() for own in all_own if own != first}


def time_profile(
    model: Model,
    t: Any,
    params: Any,
    progress: Callable[[float], None],
    patience: float,
    **options: Any,
) -> TimeProfile:
    """Return what `Model.profile` does, but follow a solve for at most `patience` seconds."""
    return profile(pose(model._core, t, params, options), progress, patience)
