"""Processes that take turns, and tables."""

import concurrent.futures
import contextlib
import math
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from upr import console

_subject: Any = None


def _create(factory: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    global _subject
    _subject = factory(*arguments)


def _call(method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_subject, method)(*arguments)


class Worker(contextlib.AbstractContextManager):
    """An object in a process of its own, so that the sides share no heap, threads or peak memory."""

    def __init__(self, factory: Callable[..., Any], *arguments: Any) -> None:
        self._pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_create, factory, arguments).result()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._pool.submit(_call, method, arguments).result()

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()


def timed(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def take_turns(
    sides: Mapping[str, Callable[[int], float]], rounds: int, *, turn: float = 0.4
) -> dict[str, tuple[float, float]]:
    """Each side's first call and its median call, in seconds. A side takes a count of calls and returns their time."""
    first = {name: side(1) for name, side in sides.items()}
    counts = {name: math.ceil(turn / side(1)) for name, side in sides.items()}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            time.sleep(0.05)  # The last side's threads stop spinning.
            times[name].append(side(counts[name]) / counts[name])
    return {name: (first[name], statistics.median(times[name])) for name in sides}


def peak_gib(usage: resource.struct_rusage | None = None) -> float:
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )


def python(*arguments: Any) -> tuple[float, float, str]:
    """Seconds, peak GiB and output of a whole Python process."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        if status:
            raise RuntimeError(output.read())
        return seconds, peak_gib(usage), output.read()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, which also holds empty caches for both sides."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault(
            "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
        )
        os.environ.update(XDG_CACHE_HOME=f"{folder}/cache", TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor")
        yield Path(folder)


def sources(flags: Any) -> dict[str, Any]:
    """Overrides for cifar10_small's data."""
    return {f"data.{name}": getattr(flags, name) for name in ("train", "test", "universum")}


def show(headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    print(console.table(rows, headers, tablefmt="github"), end="\n\n", flush=True)
