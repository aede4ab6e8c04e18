"""upr [train] --config=NAME [--workdir=DIR] [--config.FIELD=VALUE]...

Trains a classifier. Run the same command again to resume. docs/configuration.md describes the fields.
"""

from typing import Any

from absl import flags

from upr import commands, console
from upr.data import specs

_ROWS = {
    "train_error": "training error",
    "validation_error": "validation error",
    "test_error": "test error",
    "gap": "gap",
    "auroc": "AUROC on unknown images",
    "known_kept": "known images kept",
    "unknown_rejected": "unknown images rejected",
}


def define(values: flags.FlagValues) -> None:
    commands.define_config(values)
    flags.DEFINE_string(
        "coordinator", None, "for several hosts: auto, or the first one's HOST:PORT", flag_values=values
    )
    flags.DEFINE_integer("processes", None, "with HOST:PORT, the number of hosts", flag_values=values)
    flags.DEFINE_integer("process", None, "with HOST:PORT, this host's number, from 0", flag_values=values)


def _title(results: dict[str, Any]) -> str:
    if not results["universum"]:
        return "no pool"
    return "with the pool" if results["p"] is None else f"{results['method']}, p = {results['p']:.3g}"


def run(values: flags.FlagValues) -> None:
    config, folder = commands.config_from(values)
    specs.check_fields(config.data, with_pool=config.prescription.probability > 0, note=config.note)
    from upr import distributed, experiment, runtime

    runtime.configure()
    if values.coordinator:
        distributed.join(values.coordinator, values.processes, values.process)
    results = experiment.train(config, folder)
    if distributed.is_leader():
        runs = [run for run in (results.get(experiment.BASELINE), results) if run]
        headers = [_title(run) for run in runs]
        rows = [
            [
                label.replace("test", "cross-validated") if results.get("cross_validated") else label,
                *(f"{run[name]:.2f}" for run in runs),
            ]
            for name, label in _ROWS.items()
            if all(name in run for run in runs)
        ]
        print(console.table(rows, ["%", *headers], colalign=("left", *["right"] * len(runs))))
        print()
        commands.show_errors(results)
        console.say(f"The run is in {folder}, and these figures in its results.json.")
