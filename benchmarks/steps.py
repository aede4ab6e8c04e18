"""Training steps and inference beside PyTorch."""

import contextlib
import functools
from typing import Any

from benchmarks import harness
from benchmarks.sides import Case, Machine, Torch, Upr

CASES = [
    *(Case("convnet21", width) for width in (1, 1 / 8)),
    *(Case("convnet17", width, side=64, classes=1000) for width in (1, 1 / 8)),
    *(Case("convnet9", width) for width in (1, 1 / 8)),
    Case("fastnet", 0.5, batch=128),
    *(Case(name, 1, batch=128) for name in ("wrn40_2", "resnet18_cifar")),
]
_TURN = {"train": 0.4, "infer": 1.2}  # Seconds. Inference must fill every thread with several batches.
_STOCK = {"eager": (False, False), "compile": (True, False)}
_SAME_HEAP = {"eager, upr's heap": (False, True), "compile, upr's heap": (True, True)}


def run(flags: Any) -> None:
    with harness.scratch(), harness.Worker(Machine) as machine:
        rates = {precision: machine.call("rate", precision) for precision in machine.call("precisions")}
        hardware, on_cpu = machine.call("describe")
        print(
            f"{hardware}; matrix products at",
            " and ".join(f"{r / 1e9:,.0f} GFLOP/s in {p}" for p, r in rates.items()),
            "\n",
        )
        modes = _STOCK | (_SAME_HEAP if on_cpu else {})
        headers = ["case", "work", "upr, ms", *modes, "ratio", "ratio, same heap", "share of rate"]
        headers += ["compiling, s (upr / torch)", "peak GiB (upr / eager)"]
        print("|", " | ".join(headers), "|\n" + "| --- " * len(headers) + "|", flush=True)
        for case in (case for case in CASES if not flags.cases or str(case) in flags.cases):
            operations = dict(zip(("train", "infer"), machine.call("operations", case), strict=True))
            for precision, rate in rates.items():
                works = [work for work in flags.works if work == "train" or precision == "float32"]  # As upr infers.
                if not works:
                    continue
                with contextlib.ExitStack() as stack:
                    sides = {"upr": stack.enter_context(harness.Worker(Upr, case, {"train.precision": precision}))}
                    for name, mode in modes.items():
                        sides[name] = stack.enter_context(harness.Worker(Torch, case, precision, *mode))
                    for work in works:
                        calls = {name: functools.partial(side.call, work) for name, side in sides.items()}
                        measured = harness.take_turns(calls, flags.rounds, turn=_TURN[work])
                        median = {name: seconds for name, (_, seconds) in measured.items()}
                        row = [
                            str(case),
                            f"{work}, {precision}",
                            *(f"{1000 * seconds:,.1f}" for seconds in median.values()),
                        ]
                        row += [
                            f"{min(median[name] for name in peers) / median['upr']:.2f}" for peers in (_STOCK, modes)
                        ]
                        row.append(f"{100 * operations[work] / median['upr'] / rate:.0f}%")
                        row.append(" / ".join(f"{measured[name][0] - median[name]:.0f}" for name in ("upr", "compile")))
                        peaks = (f"{sides[name].call('peak_gib'):.1f}" for name in ("upr", "eager"))
                        print("|", " | ".join([*row, " / ".join(peaks) if work == "train" else "n/a"]), "|", flush=True)
