"""The one rule for conditions: a known doubt leaves the verdict undecided, unless it is overruled by name."""

from collections.abc import Collection, Iterable
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

# What a user may know better than any check. A name that ends in a colon takes a parameter or a column.
ASSUMPTIONS = {
    "applies:": "the parameter {!r} is applied wherever it should be",
    "independent:": "rows that share a value of {!r} are independent",
    "harmless:": "the column {!r} marks no failure",
    "lowest-returns": "returns at the bottom of the range are those of finished episodes",
    "all-finished": "every episode that was started is in the log",
    "new-machines": "none of the held-out machines had a part in training",
    "true-noise": "the environment's unseeded noise is truly random, and its parameters are applied",
    "random-controller": "the controller keeps nothing between episodes, and varies by chance alone",
    "time-limit": "the environment is meant to cut episodes before the horizon",
    "unfinished-run": "the run is meant to be certified before its training is finished",
    "no-checkpoint": "the run's policy and settings are those that its training left",
    "changed-code": "the environment is meant to differ from the one that the run trained on",
}


def _meaning(assumption: str) -> str:
    kind, colon, subject = assumption.partition(":")
    if kind + colon not in ASSUMPTIONS or (colon and not subject):
        known = ", ".join(name + "NAME" if name.endswith(":") else name for name in ASSUMPTIONS)
        raise ValueError(f"{assumption!r} is not one of {known}")
    return ASSUMPTIONS[kind + colon].format(subject)


def _known(assumption: str) -> str:
    _meaning(assumption)
    return assumption


Assumption = Annotated[str, AfterValidator(_known)]


class Doubt(NamedTuple):
    """A reason why the episodes may not be what a certificate would say of them."""

    cause: str  # whole sentences
    remedy: str = ""  # likewise
    assumption: str | None = None  # the name by which the user may overrule it
    # False if a bound is still true of what was played, once its statement gives the cause.
    voids_bounds: bool = True

    @property
    def message(self) -> str:
        sentences = [self.cause, self.remedy]
        if self.assumption:
            sentences.append(
                f"If you know that {_meaning(self.assumption)}, give --assume {self.assumption!r}, "
                "or add that to certificate.assume."
            )
        return " ".join(filter(None, sentences))


class Review(NamedTuple):
    doubts: list[str]  # the messages of those that stand
    assumed: dict[str, str]  # the assumptions that overruled the others, each with its meaning
    obstacle: str | None  # why no bound may be given
    notes: str  # sentences for a certificate's statement, each after a space


def review(doubts: Iterable[Doubt], assumptions: Collection[str]) -> Review:
    standing = []
    assumed = {}
    notes = []
    for doubt in dict.fromkeys(doubts):
        if not doubt.voids_bounds:
            notes.append(doubt.cause)
        if doubt.assumption and doubt.assumption in assumptions:
            assumed[doubt.assumption] = _meaning(doubt.assumption)
        else:
            standing.append(doubt)
    notes += [f"It takes the user's word that {meaning}." for meaning in assumed.values()]
    return Review(
        doubts=[doubt.message for doubt in standing],
        assumed=assumed,
        obstacle=" ".join(doubt.message for doubt in standing if doubt.voids_bounds) or None,
        notes="".join(f" {note}" for note in notes),
    )
