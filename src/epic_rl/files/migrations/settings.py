"""A run's config.toml."""

from typing import Any

ADAPT_METHOD = "adapt"  # adapting was once a method of its own


def upgrade_settings(written: dict[str, Any]) -> dict[str, Any]:
    train = written.get("train")
    if not isinstance(train, dict) or train.get("method") != ADAPT_METHOD:
        return written
    return written | {"train": {key: value for key, value in train.items() if key != "method"}}
