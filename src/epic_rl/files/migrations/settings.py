"""A run's config.toml."""

from typing import Any

ADAPT_METHOD = "adapt"  # adapting was once a method of its own


def upgrade_settings(written: dict[str, Any]) -> dict[str, Any]:
    return _with_default_ctrlrange(_without_adapt_method(written))


def _with_default_ctrlrange(written: dict[str, Any]) -> dict[str, Any]:
    """An actuator with no ctrlrange always went from -1 to 1, and the run's policy is made for that."""
    family = written.get("family")
    if not isinstance(family, dict) or "task" not in family:
        return written
    return written | {"family": {"default_ctrlrange": [-1, 1]} | family}


def _without_adapt_method(written: dict[str, Any]) -> dict[str, Any]:
    train = written.get("train")
    if not isinstance(train, dict) or train.get("method") != ADAPT_METHOD:
        return written
    return written | {"train": {key: value for key, value in train.items() if key != "method"}}
