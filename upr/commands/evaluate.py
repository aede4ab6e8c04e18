"""upr evaluate --workdir=DIR [--data=SOURCE] [--unknown|--near|--far=SOURCE]... [--output=FILE.json]

Measures a run's error, and how well it rejects each source of unknown images.
"""

from collections.abc import Iterable
from typing import Any

from absl import flags

from upr import commands, console, files
from upr.data import specs

_MEASURES = {
    "auroc": "AUROC",
    "aupr_known": "AUPR,\nknown",
    "aupr_unknown": "AUPR,\nunknown",
    "unknown_accepted_at_95_known_kept": "FPR95: unknown accepted\nat 95% of known kept",
    "known_rejected_at_95_unknown_caught": "FPR95: known rejected\nat 95% of unknown caught",
    "oscr": "OSCR",
}
_OPENOOD = {
    "known_rejected_at_95_unknown_caught": "FPR@95",
    "auroc": "AUROC",
    "aupr_known": "AUPR_IN",
    "aupr_unknown": "AUPR_OUT",
}


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("data", None, "labeled images (default: the run's test set)", flag_values=values)
    flags.DEFINE_multi_string("unknown", [], "images of no known class; may be repeated", flag_values=values)
    flags.DEFINE_multi_string("near", [], "unknown images of OpenOOD's near group; may be repeated", flag_values=values)
    flags.DEFINE_multi_string("far", [], "unknown images of its far group; may be repeated", flag_values=values)
    flags.DEFINE_multi_string(
        "score", [], "an OOD score, by name or FILE.py:NAME; may be repeated (default: all)", flag_values=values
    )
    flags.DEFINE_integer("views", None, "test views: 1, 2, 6 or 144 (default: the run's)", flag_values=values)
    flags.DEFINE_integer("score_views", 1, "the views that OOD scores are averaged over", flag_values=values)
    flags.DEFINE_string("output", None, "a JSON file for the report", flag_values=values)
    flags.DEFINE_string(
        "figures", None, "the plot of confusion and scores (default: DIR/evaluation.png)", flag_values=values
    )


def _print(rows: dict[str, list[float]], headers: Iterable[str]) -> None:
    cells = [[console.printable(name), *(f"{value:.2f}" for value in values)] for name, values in rows.items()]
    print(console.table(cells, ["%", *headers], colalign=["left"] + ["right"] * (len(cells[0]) - 1)))


def _show_groups(report: dict[str, Any]) -> None:
    groups, own, rows = report["groups"], report["score"], {}
    accuracy = 100 - report["by_views"][str(report["score_views"])]["test_error"]
    for group, means in groups.items():
        by_source = {entry["source"]: entry["by_score"] for entry in report["unknown"] if entry["group"] == group}
        for name, by_score in (by_source | {f"{group}ood": means}).items():
            rows[name] = [*(by_score[own][measure] for measure in _OPENOOD), accuracy]
    print(f"\nOpenOOD's table, by the {own} score")
    _print(rows, [*_OPENOOD.values(), "ACC"])
    print("\nIts means, by every score")
    columns = [(group, measure) for group in groups for measure in list(_OPENOOD)[:2]]
    scores = report["unknown"][0]["by_score"]
    rows = {score: [groups[group][score][measure] for group, measure in columns] for score in scores}
    _print(rows, [f"{group}ood {_OPENOOD[measure]}" for group, measure in columns])


def _show(report: dict[str, Any]) -> None:
    print(f"{report['test_images']:,} images of {report['source']}, step {report['step']}")
    if report["test_images_left_out"]:
        print(f"Another {report['test_images_left_out']:,} are left out, since the run trained on them.")
    rows = [[views, *(f"{error:.2f}" for error in errors.values())] for views, errors in report["by_views"].items()]
    print(console.table(rows, ["views", "test error, %", "top-5 error, %"], stralign="right"))
    print()
    commands.show_errors(report)
    print(f"Expected calibration error (ECE): {report['calibration_error']:.2f}%")
    if report["score_views"] > 1:
        print(f"Scores are averaged over {report['score_views']} views; a threshold acts on one.")
    if report["known_kept"] is not None:
        print(f"The threshold keeps {report['known_kept']:.2f}% of them.")
    for entry in report["unknown"]:
        kind = " (the pool's own kind, so this flatters the model)" if entry["pools_kind"] else ""
        print(f"\n{entry['images']:,} unknown images of {entry['source']}{kind}")
        _print({score: [of[name] for name in _MEASURES] for score, of in entry["by_score"].items()}, _MEASURES.values())
        if entry["rejected"] is not None:
            print(f"The threshold rejects {entry['rejected']:.2f}% of them.")
    if report["groups"]:
        _show_groups(report)


def run(values: flags.FlagValues) -> None:
    folder = commands.run_folder(values)
    specs.check(values.data, *values.unknown, *values.near, *values.far)
    output = commands.output(values, ".json")
    import upr
    from upr.inference.classifier import EVALUATION_PLOT

    classifier = upr.load(folder, trust_code=values.trust_code)
    if output:
        classifier.trained.guard(output, "evaluation report", overwrite=values.overwrite)
    plot = values.figures or commands.in_folder_if_writable(folder, EVALUATION_PLOT)
    report = classifier.evaluate(
        values.data,
        values.unknown,
        near=values.near,
        far=values.far,
        views=values.views,
        scores=values.score,
        score_views=values.score_views,
        figures=plot,
        overwrite=values.overwrite,
    )
    if output:
        files.write_json(output, report)
    _show(report)
    if plot:
        console.say(f"The confusion matrix and the scores are in {plot}.")
