"""The terms on which a controller is judged: the family, the requirement, δ and the number of tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from epic_rl.api.controllers import ControllerSource, Request, ResolvedController
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.requirement import Requirement
from epic_rl.config.resolution import FamilySource
from epic_rl.config.settings import Config
from epic_rl.envs.builtin import family_named
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.errors import InputError
from epic_rl.evaluation.held_out import Identity
from epic_rl.schema import parse
from epic_rl.storage.checkpoints import training_doubts
from epic_rl.storage.folder import RunFolder, config_of


def config_for(source: ControllerSource, family: FamilySource | None) -> Config:
    """A controller keeps its run's requirement unless the family states one. The smaller δ holds."""
    if family is None:
        if source.folder is None:
            raise InputError(
                "A policy without its run folder needs a family: a built-in name, a TOML file or a run."
            )
        return RunFolder(source.folder).read_config()
    config = config_of(family)
    if source.run is None:
        return _with_carried_terms(config, source)
    own = RunFolder(source.run).read_config()
    if (other := _environment_of(config.family)) != (trained_on := _environment_of(own.family)):
        raise InputError(
            f"{family} is a family of {other}, but {source.run} was trained on {trained_on}. "
            "To score the policy on another environment anyway, give its policy.safetensors."
        )
    judged = config if config.requirement.is_stated else own
    stated = config.certificate.model_dump(include={"episodes"}, exclude_defaults=True)
    terms = stated | {
        "tasks": judged.certificate.tasks,
        "delta": min(own.certificate.delta, config.certificate.delta),
        "assume": config.certificate.assume,  # what was assumed of one family says nothing of another
    }
    certificate = own.certificate.model_copy(update=terms)
    return replace(
        own, family=config.family, requirement=judged.requirement, certificate=certificate, logs=config.logs
    )


def request_for(
    source: ControllerSource, config: Config, deterministic: bool | None, **values: Any
) -> Request:
    """Unless told which actions to take, a run plays as its own certificate did."""
    request = parse(Request, values | {"deterministic": bool(deterministic)})
    follows_its_run = deterministic is None and source.run and not request.adapt_steps
    if not (follows_its_run and config.certificate.deterministic):
        return request
    draw = "mean" if request.draw is None else request.draw
    return request.model_copy(update={"draw": draw, "deterministic": True})


def claims_for(config: Config, delta: float | None, assume: Sequence[str], **asked: Any) -> Claims:
    """A given δ replaces that of the settings, and given assumptions add to theirs."""
    terms = {
        "delta": config.certificate.delta if delta is None else delta,
        "assume": (*config.certificate.assume, *([assume] if isinstance(assume, str) else assume)),
    }
    return Claims.of(config.requirement, asked | terms)


def identity_of(
    source: ControllerSource, controller: ResolvedController, family: Family, is_own_family: bool
) -> Identity:
    """With any doubts about how a run was trained."""
    if not source.run:
        return controller.identity
    doubts = training_doubts(source.run, RunFolder(source.run).read_config(), family, is_own_family)
    return replace(controller.identity, doubts=tuple(doubts))


def _with_carried_terms(config: Config, source: ControllerSource) -> Config:
    carried = source.carried_terms()
    if not config.requirement.is_stated:
        config = replace(
            config, requirement=parse(Requirement, carried.get("requirement", {}), "requirement.")
        )
    delta = min(carried.get("delta", 1.0), config.certificate.delta)
    certificate = config.certificate.model_copy(update={"delta": delta})
    return replace(config, certificate=certificate)


def _environment_of(family: FamilySettings) -> str | None:
    return family_named(family.base).environment.name if family.base else family.source
