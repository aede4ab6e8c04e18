"""Settings of the process and the compiler that speed depends on. docs/performance.md gives the reasons."""

import functools
import importlib.metadata
import importlib.util
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr import cache, heap


@functools.cache
def configure() -> None:
    """Call before the first JAX operation: a thread keeps the heap that it starts with."""
    accelerators = importlib.metadata.entry_points(group="jax_plugins") or importlib.util.find_spec("libtpu")
    if not accelerators or jax.config.values["jax_platforms"] == "cpu":
        heap.keep_freed_memory()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache.folder(cache.COMPILED)))
        cache.trim((cache.COMPILED,), cache.COMPILED_GIB)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


@functools.cache
def _cpu_lacks_bfloat16() -> bool:
    return platform.machine() == "x86_64" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text()


def dtype(precision: str) -> DTypeLike:
    """A CPU with no instructions for bfloat16 gets float32, which is then both faster and more exact."""
    return jnp.float32 if on_cpu() and _cpu_lacks_bfloat16() else getattr(jnp, precision)


def jit(function: Callable[..., Any], *, deterministic: bool = True, **options: Any) -> Any:
    """`jax.jit` for a whole program that runs a network. Only a GPU can be other than `deterministic`."""
    settings: dict[str, Any] = {}
    if on_cpu():
        settings = {"xla_cpu_prefer_vector_width": 512}
    elif on_gpu() and deterministic:
        settings = {"xla_gpu_exclude_nondeterministic_ops": True}
    return jax.jit(function, compiler_options=settings, **options)
