"""The paper's formulas."""

from typing import Any

from epic_rl.certificates import paper
from epic_rl.schema import parse


def theory(**inputs: float | None) -> dict[str, Any]:
    """The paper's formulas, which are not guarantees. Each is computed if its inputs are given.

    Args:
        **inputs: Any of `tasks` (K), `memory` (N), `horizon` (H), `kl`, `samples`, `radius` (r), `s_min`,
            `kappa`, `epsilon`, `prior_rate` (λ), `prior_decay` (α) and `delta`. `epic theory --help` explains
            each.
    """
    given = {name: value for name, value in inputs.items() if value is not None}
    return paper.formulas(parse(paper.Inputs, given))
