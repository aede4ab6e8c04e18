"""upr sweep --sweep=NAME [--workdir=DIR] [--config.FIELD=VALUE]...

Trains a grid of runs. Run the same command again to finish it. docs/sweeps.md describes the file.
"""

from pathlib import Path

from absl import flags

from upr import commands, console, files
from upr.errors import InputError


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("sweep", None, "a sweep file, or a shipped one such as quickstart", flag_values=values)
    flags.DEFINE_string("workdir", None, "the sweep's folder (default: sweeps/SWEEP)", flag_values=values)
    flags.DEFINE_multi_string("source", [], "OLD=NEW: read NEW wherever the sweep reads OLD", flag_values=values)
    flags.DEFINE_integer("parts", 1, "how many processes the runs are split over", 1, flag_values=values)
    flags.DEFINE_integer("part", 0, "this process's part, from 0", 0, flag_values=values)
    flags.DEFINE_boolean("cost", False, "only print the number of runs and their FLOPs", flag_values=values)
    commands.define_overrides(values)


def run(values: flags.FlagValues) -> None:
    from upr.studies import grid

    name, overrides = commands.required(values, "sweep"), commands.overrides_from(values)
    described, folder = grid.load(name), files.local_path(values.workdir or Path("sweeps", Path(name).stem))
    stand_ins = {}
    for pair in values.source:
        old, _, new = pair.partition("=")
        if not (old and new):
            raise InputError(f"--source is {pair}; give OLD=NEW, such as tfds:cifar10:train=cifar10_train.npz.")
        stand_ins[old] = new
    from upr.studies import sweep

    if values.cost:
        count, operations = sweep.cost(described, overrides, stand_ins)
        print(f"{count} runs, {operations / 1e15:,.{2 if operations < 1e17 else 0}f} PFLOP of training in all.")
        return
    outcome = sweep.run_sweep(name, folder, overrides, stand_ins=stand_ins, part=values.part, parts=values.parts)
    busy = f", and other processes have {len(outcome.busy)}" if outcome.busy else ""
    console.say(f"{len(outcome.finished)} runs are finished{busy}. For the tables: upr report {folder}")
    if outcome.failed:
        place, why = min(outcome.failed.items())
        raise InputError(f"{len(outcome.failed)} of the runs failed, and the same command retries them. {place}: {why}")
