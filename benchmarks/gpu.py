"""Steps beside PyTorch, the whole of `cifar10_fast`, and whether a seed repeats: on made-up images, in eight minutes.

Without an accelerator it is a rehearsal, at a sixteenth of the width.
"""

import contextlib
import functools
import json
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import harness, startup
from benchmarks.sides import Case, Machine, Torch, Upr

SECONDS = 470
CASES = [
    (Case("convnet21", 1), "bfloat16"),
    (Case("fastnet", 1, batch=1000), "bfloat16"),
    (Case("convnet21", 1), "float32"),
    (Case("convnet17", 1, side=64, classes=1000), "bfloat16"),
]


def _steps(case: Case, precision: str, rounds: int) -> None:
    """The sides compile at the same time, and are timed only when all have."""
    sides: dict[str, tuple[Any, ...]] = {
        "upr": (Upr, case, {"train.precision": precision}),
        "upr, not deterministic": (Upr, case, {"train.precision": precision, "train.deterministic": False}),
        "eager": (Torch, case, precision, False, False),
        "torch.compile": (Torch, case, precision, True, False),
    }
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(sides)) as threads:

        def compiled(side: tuple[Any, ...]) -> Any:
            train = functools.partial(stack.enter_context(harness.Worker(*side)).call, "train")
            train(3)  # CUDA graphs are recorded after the first call.
            return train

        measured = harness.take_turns(dict(zip(sides, threads.map(compiled, sides.values()), strict=True)), rounds)
    ms = {name: 1000 * seconds for name, (_, seconds) in measured.items()}
    ratio = min(ms["eager"], ms["torch.compile"]) / ms["upr"]
    times = "; ".join(f"{name} {value:.2f}" for name, value in ms.items())
    print(f"- {case}, {precision}, ms a step: {times}. Ratio {ratio:.2f}", flush=True)


def _commands(folder: Path, settings: list[str], deadline: float) -> None:
    command, losses = [sys.executable, "-m", "upr.main", *startup.flags_for_made_images(folder), *settings], []
    for cache in ("cold", "warm"):
        began = time.monotonic()
        subprocess.run(
            [*command, f"--workdir={folder / cache}"], capture_output=True, check=True, timeout=deadline - began
        )
        print(f"- cifar10_fast, {cache} cache: {time.monotonic() - began:.1f} s", flush=True)
        losses.append(
            [json.loads(line).get("loss") for line in (folder / cache / "log.jsonl").read_text().splitlines()]
        )
    print(f"- Their losses are {'equal' if losses[0] == losses[1] else 'NOT equal'}", flush=True)


def _end_workers() -> None:
    for worker in multiprocessing.active_children():
        worker.kill()


def run(flags: Any) -> None:
    deadline, alarm = time.monotonic() + SECONDS, threading.Timer(SECONDS, _end_workers)
    alarm.start()
    try:
        with harness.Worker(Machine) as machine:
            hardware, on_cpu = machine.call("describe")
        print(hardware, end="\n\n", flush=True)
        with harness.scratch() as folder:
            _commands(folder, startup.BRIEF if on_cpu else [], deadline)
            for case, precision in CASES:
                if time.monotonic() > deadline:
                    raise TimeoutError
                _steps(case._replace(width=1 / 16) if on_cpu else case, precision, flags.rounds)
    except BrokenExecutor, subprocess.TimeoutExpired, TimeoutError:
        if time.monotonic() < deadline:
            raise
        print("\nThe time is up. `python -m benchmarks steps` has the other cases.")
    finally:
        alarm.cancel()
