"""Limits on size. docs/reference.md lists them for users."""

from pathlib import Path

from epic_rl.errors import InputError

TASKS = 10_000_000
STEPS = 10**13
EVALUATION_TASKS = 1_000_000
EPISODES_PER_BLOCK = 100_000
PHASES = 1000
HORIZON = 100_000
WEIGHTS = 5_000_000
BLOCK_BYTES = 4 * 2**30
REPLAY_BYTES = 4 * 2**30
MODEL_REPLAY_BYTES = 2**30  # it is copied as it grows, and is part of every checkpoint
KEPT_BYTES = 2**30
MATRIX_SIDE = 6000
SEED = 2**63 - 1
WORKERS = 1024
TABLE_ROWS = 200_000
RETURN_ROWS = 5_000_000
LOG_ROWS = 20_000_000
STUDY_CELLS = 20_000
CODE_BYTES = 100 * 2**20
SETTINGS_BYTES = 2**20
ONNX_BYTES = 2**30
FMU_BYTES = 2**32  # unpacked
C_WEIGHTS = 2_000_000
C_BYTES = 2**27
MODEL_BYTES = 2**30
DELAY_STEPS = 10_000
CSV_BYTES = 256 * 2**20
LOG_BYTES = 4 * 2**30
ARCHIVE_BYTES = 16 * 2**30  # above any checkpoint that the other limits allow


def require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes // 2**20} MiB.")
