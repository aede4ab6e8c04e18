"""upr evaluate --workdir=DIR [--data=SOURCE] [--unknown=SOURCE]... [--output=FILE.json]

Measures a run's error, and how well it rejects each source of unknown images.
"""

from typing import Any

from absl import flags

from upr import commands, console, files
from upr.data import specs

_MEASURES = {
    "auroc": "AUROC",
    "aupr_known": "AUPR, known",
    "aupr_unknown": "AUPR, unknown",
    "unknown_accepted_at_95_known_kept": "FPR95: unknown accepted at 95% of known kept",
    "known_rejected_at_95_unknown_caught": "FPR95: known rejected at 95% of unknown caught",
    "oscr": "OSCR",
}


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("data", None, "labeled images (default: the run's test set)", flag_values=values)
    flags.DEFINE_multi_string("unknown", [], "images of no known class; may be repeated", flag_values=values)
    flags.DEFINE_multi_string(
        "score", [], "a further OOD score, by name or FILE.py:NAME; may be repeated", flag_values=values
    )
    flags.DEFINE_integer("views", None, "test views: 1, 2, 6 or 144 (default: the run's)", flag_values=values)
    flags.DEFINE_string("output", None, "a JSON file for the report", flag_values=values)
    flags.DEFINE_string(
        "figures", None, "the plot of confusion and scores (default: DIR/evaluation.png)", flag_values=values
    )


def _show(report: dict[str, Any]) -> None:
    print(f"{report['test_images']:,} images of {report['source']}, step {report['step']}")
    if report["test_images_left_out"]:
        print(f"Another {report['test_images_left_out']:,} are left out, since the run trained on them.")
    rows = [[views, *(f"{error:.2f}" for error in errors.values())] for views, errors in report["by_views"].items()]
    print(console.table(rows, ["views", "test error, %", "top-5 error, %"], stralign="right"))
    print()
    commands.show_errors(report)
    print(f"Expected calibration error (ECE): {report['calibration_error']:.2f}%")
    if report["known_kept"] is not None:
        print(f"The threshold keeps {report['known_kept']:.2f}% of them.")
    for entry in report["unknown"]:
        kind = " (the pool's own kind, so this flatters the model)" if entry["pools_kind"] else ""
        print(f"\n{entry['images']:,} unknown images of {entry['source']}{kind}")
        rows = [[label, *(f"{of[name]:.2f}" for of in entry["by_score"].values())] for name, label in _MEASURES.items()]
        print(console.table(rows, ["%", *entry["by_score"]], colalign=["left"] + ["right"] * len(entry["by_score"])))
        if entry["rejected"] is not None:
            print(f"The threshold rejects {entry['rejected']:.2f}% of them.")


def run(values: flags.FlagValues) -> None:
    folder = commands.run_folder(values)
    specs.check(values.data, *values.unknown)
    output = commands.output(values, ".json")
    import upr
    from upr.inference.classifier import EVALUATION_PLOT

    classifier = upr.load(folder, trust_code=values.trust_code)
    if output:
        classifier.trained.guard(output, "evaluation report", overwrite=values.overwrite)
    plot = values.figures or commands.in_folder_if_writable(folder, EVALUATION_PLOT)
    report = classifier.evaluate(
        values.data, values.unknown, views=values.views, scores=values.score, figures=plot, overwrite=values.overwrite
    )
    if output:
        files.write_json(output, report)
    _show(report)
    if plot:
        console.say(f"The confusion matrix and the scores are in {plot}.")
