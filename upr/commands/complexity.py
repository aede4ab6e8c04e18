"""upr complexity --workdir=DIR [--workdir=DIR]... [--output=FILE.json]

Measures the Rademacher complexity of trained runs, side by side. docs/theory.md explains the figures.
"""

from pathlib import Path

from absl import flags

from upr import commands, console, files
from upr.data import specs

_COLUMNS = {
    "raw": ("last layer, raw", ".3f"),
    "median_margin": ("median margin", ".2f"),
    "over_margin": ("over the margin", ".3f"),
    "held_out_error": ("error, %", ".2f"),
    "gap": ("gap, %", ".2f"),
    "margin_bound": ("margin bound, %", ".0f"),
}


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("workdir", [], "the folder of a trained run; may be repeated", flag_values=values)
    commands.define_trust(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("data", None, "held-out labeled images (default: the run's test set)", flag_values=values)
    flags.DEFINE_integer("sign_steps", 200, "steps of fitting random signs, or 0 for none", 0, flag_values=values)
    flags.DEFINE_integer("sign_images", 2000, "images that get a random sign", 2, flag_values=values)
    flags.DEFINE_string(
        "output", None, "the report (default: DIR/complexity.json); its plot goes beside it", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    folders = commands.run_folders(values)
    specs.check(values.data)
    output = commands.output(values, ".json") or Path(folders[0], "complexity.json")
    import upr
    from upr.studies import complexity

    options = {"sign_steps": values.sign_steps, "sign_images": values.sign_images}
    runs = [upr.load(folder, trust_code=values.trust_code).trained for folder in folders]
    for trained in runs:
        trained.guard(output, "complexity report", overwrite=values.overwrite, companions=[output.with_suffix(".png")])
        trained.guard(output.with_suffix(".png"), "complexity report", overwrite=True)
    reports = [complexity.measure(trained, values.data, **options) for trained in runs]
    files.write_json(output, reports)
    complexity.draw(output.with_suffix(".png"), reports)
    rows = []
    for report in reports:
        cells = ["none" if report[name] is None else format(report[name], form) for name, (_, form) in _COLUMNS.items()]
        if report["vacuous"]:
            cells[-1] += " (vacuous)"
        fit = [f"{max(value for _, value in report['sign_fit']):.3f}"] if report["sign_fit"] else []
        rows.append([report["run"], report["method"], *cells, *fit])
    headers = ["run", "method", *(label for label, _ in _COLUMNS.values())]
    if values.sign_steps:
        headers.append("fit to signs")
    print(console.table(rows, headers))
    console.say(f"Wrote {output} and {output.with_suffix('.png')}.")
