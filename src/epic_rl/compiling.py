"""How JAX compiles for this package."""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from platformdirs import user_cache_dir

from epic_rl.errors import EpicError

_SECONDS_OF_A_LARGE_COMPILE = 0.2

if not jax.config.values["jax_compilation_cache_dir"]:
    _cache = os.environ.get("EPIC_RL_CACHE", user_cache_dir("epic-rl"))
    if _cache:
        jax.config.update("jax_compilation_cache_dir", _cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _SECONDS_OF_A_LARGE_COMPILE)

# JAX splits some sums among its threads, so with more than one the bits would depend on the core count.
os.environ.setdefault("PJRT_NPROC", "1")
# JAX would take three quarters of a GPU's memory at once, and leave none for a study's other cells.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The matrices are small, so threads only add cost.
_OPTIONS = {"xla_cpu_multi_thread_eigen": False}

_started_in: int | None = None


def _return_freed_memory(event: str, duration_secs: float, **details: str | int) -> None:
    """The compiler frees hundreds of megabytes on its own threads, which glibc would keep for them."""
    if event.endswith("backend_compile_duration") and duration_secs > _SECONDS_OF_A_LARGE_COMPILE:
        ctypes.CDLL(None).malloc_trim(0)


if platform.libc_ver()[0] == "glibc":
    jax.monitoring.register_event_duration_secs_listener(_return_freed_memory)


def require_unforked() -> None:
    """A fork copies none of JAX's threads, and the child would wait for them for ever."""
    if _started_in not in (None, os.getpid()):
        raise EpicError(
            "This process was forked after its parent had used JAX, which cannot run in such a copy. "
            'Start it afresh, with multiprocessing.get_context("spawn").'
        )


def compiled(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def compile_(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def exact(*arguments: Any, **named: Any) -> Any:
            # A GPU would otherwise multiply with 10 bits, and certify another policy than NumPy runs.
            with jax.default_matmul_precision("float32"):
                return function(*arguments, **named)

        jitted = jax.jit(exact, static_argnames=static_argnames, compiler_options=_OPTIONS)

        @wraps(function)
        def guarded(*arguments: Any, **named: Any) -> Any:
            global _started_in
            require_unforked()
            _started_in = os.getpid()
            return jitted(*arguments, **named)

        vars(guarded)["lower"] = jitted.lower
        return guarded

    return compile_
