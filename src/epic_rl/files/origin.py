"""What an exported controller says of itself."""

from typing import Any

from pydantic import BaseModel, NonNegativeInt

from epic_rl.schema import OpenShare


class Origin(BaseModel):
    """Anyone can edit it, so a certificate goes by the file's own hash."""

    weights: str
    draw: int | str
    lineage: list[NonNegativeInt]
    splits: list[str]
    task_inputs: list[str]
    family: str | None = None
    method: str | None = None
    requirement: dict[str, Any] | None = None
    delta: OpenShare | None = None
