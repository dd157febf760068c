"""A quantity whose margins are sought: the family in which it can be held, and the values to try."""

from typing import Any, NamedTuple

from epic_rl import limits
from epic_rl.certificates.margins import Sweep
from epic_rl.envs.effects import EffectSettings
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.loading import load_family
from epic_rl.errors import InputError, unknown

_EFFECTS = [name for name in EffectSettings.model_fields if name != "default_action"]
# These can only grow. Each has its first step and its largest value.
_UPWARD = {
    "action_delay": (1, limits.DELAY_STEPS),
    "observation_delay": (1, limits.DELAY_STEPS),
    "action_lag": (0.1, 0.95),
    "action_noise": (0.005, 1e9),
    "observation_noise": (0.005, 1e9),
}
_NEUTRAL = {"scale": 1.0, "add": 0.0}


class Varied(NamedTuple):
    family: Family
    parameter: str  # its name in a task
    sweep: Sweep

    @classmethod
    def of(cls, name: str, family: Family) -> "Varied":
        """An effect or a physics entry that the family lacks is added to it, where it changes nothing."""
        parameter = name.removeprefix("family.").removeprefix("parameters.").removeprefix("attributes.")
        known = [*family.stream.names, *family.signature.defaults]
        if parameter not in known and parameter.partition(".")[0] in _EFFECTS:
            parameter = f"effects.{parameter}"
        if parameter not in known:
            if (settings := _with_neutral(parameter, family.settings)) is None:
                raise unknown("quantity", name, [*known, *(f"effects.{each}" for each in _EFFECTS)])
            family = load_family(settings)
        is_drawn = parameter in family.stream.names
        stated = family.stream.examples(parameter) if is_drawn else [family.signature.defaults[parameter]]
        if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in stated):
            raise InputError(f"{name} has the value {stated[0]!r}, and only one number can be moved.")
        if parameter in family.changing:  # one simulator plays all the values, and must not draw it anew
            family = family.with_fixed({parameter: stated[0]})
        return cls(family, parameter, _sweep(parameter, stated))


def _sweep(parameter: str, stated: list[float]) -> Sweep:
    section, _, rest = parameter.partition(".")
    if section == "effects" and (effect := rest.partition(".")[0]) in _UPWARD:
        first, most = _UPWARD[effect]
        is_whole = isinstance(first, int)
        return Sweep.upward(min(stated), (max(stated) - min(stated)) / 2 or first, most, is_whole)
    is_whole = section not in ("effects", "physics") and all(isinstance(value, int) for value in stated)
    return Sweep.around(stated, is_whole)


def _with_neutral(parameter: str, settings: FamilySettings) -> FamilySettings | None:
    match parameter.split("."):
        case ["effects", effect] if effect in _EFFECTS:
            return _with(settings, "effects", effect, EffectSettings.model_fields[effect].default, parameter)
        case ["effects", effect, entry] if effect in _EFFECTS and entry.isdecimal():
            return _with(settings, "effects", effect, {entry: 0.0}, parameter)
        case ["physics", *target, operation] if target and operation in _NEUTRAL:
            return _with(settings, "physics", ".".join(target), {operation: _NEUTRAL[operation]}, parameter)
    return None


def _with(settings: FamilySettings, section: str, key: str, value: Any, parameter: str) -> FamilySettings:
    written = getattr(settings, section)
    if key in written:
        raise InputError(
            f"family.{section}.{key} is stated in another form than {parameter}. Vary it by the name that "
            "`epic check` shows, or state it in this form."
        )
    return settings.model_copy(update={section: {**written, key: value}})
