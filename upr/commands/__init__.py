"""One file a command, each with `define(flags)` and `run(flags)`. Heavy imports wait until `run`."""

import os
from pathlib import Path
from typing import Any

from absl import flags

from upr import config, console, files
from upr.errors import InputError

_MOST_CLASSES = 30


def required(values: flags.FlagValues, name: str) -> Any:
    if not values[name].value:
        raise InputError(f"--{name} is missing; give {values[name].help.partition(';')[0]}.")
    return values[name].value


def define_run(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "the folder of a trained run", flag_values=values)
    define_trust(values)


def define_trust(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("trust_code", False, "run the Python files that the run was trained with", flag_values=values)


def run_folders(values: flags.FlagValues) -> list[Path]:
    given = required(values, "workdir")
    folders = [files.local_path(folder) for folder in ([given] if isinstance(given, str) else given)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}; give --workdir the folder that training wrote.")
    return folders


def run_folder(values: flags.FlagValues) -> Path:
    return run_folders(values)[0]


def define_overwrite(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean(
        "overwrite", False, "replace an existing file even if upr did not write it", flag_values=values
    )


def output(values: flags.FlagValues, *suffixes: str) -> Path | None:
    """The path in --output."""
    if not values.output:
        return None
    path = files.local_path(values.output)
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        raise InputError(f"--output is {path}; give the name of a {' or '.join(suffixes) or 'new'} file.")
    return path


def in_folder_if_writable(folder: Path, name: str) -> Path | None:
    """Where an extra goes by default. A run may lie in a folder that its user can only read."""
    return folder / name if os.access(folder, os.W_OK) else None


def show_errors(report: dict[str, Any]) -> None:
    """A row for each class, and one for all. `report` is an evaluation, or a run's results."""
    if "by_class" not in report:
        return

    def row(name: str, images: int, errors: int, interval: list[float], kept: int | None) -> list[str]:
        cells = [console.printable(name), f"{images:,}", f"{errors:,}", f"{100 * errors / images:.1f}"]
        return [*cells, "{:.1f} to {:.1f}".format(*interval), *([] if kept is None else [f"{kept:,}"])]

    classes = report["by_class"]
    shown = (
        sorted(classes, key=lambda each: -each["error"])[:_MOST_CLASSES] if len(classes) > _MOST_CLASSES else classes
    )
    rows = [row(*(each[key] for key in ("class", "images", "errors", "interval", "kept"))) for each in shown]
    kept = None if classes[0]["kept"] is None else sum(each["kept"] for each in classes)
    rows.append(row("all", report["test_images"], report["test_errors"], report["test_error_interval"], kept))
    title = "cross-validated" if report["cross_validated"] else "test"
    headers = [title, "images", "errors", "error, %", "95% interval", "kept"][: len(rows[0])]
    print(console.table(rows, headers, colalign=["left"] + ["right"] * (len(headers) - 1)))
    worst = f" The table has the worst {len(shown)} of {len(classes):,}." if len(shown) < len(classes) else ""
    print(f"With the classes weighed evenly, the error is {report['balanced_error']:.1f}%.{worst}")


def define_overrides(values: flags.FlagValues) -> None:
    for name, default in config.flatten(config.Config()).items():
        define = flags.DEFINE_boolean if isinstance(default, bool) else flags.DEFINE_string
        define(f"config.{name}", None, type(default).__name__, flag_values=values)  # type: ignore[operator]


def overrides_from(values: flags.FlagValues) -> dict[str, Any]:
    given = (flag for flag in values if flag.startswith("config.") and values[flag].present)
    return {flag.removeprefix("config."): values[flag].value for flag in given}


def define_config(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", None, "a config file, or a shipped one such as quickstart", flag_values=values)
    flags.DEFINE_string("workdir", None, "the run's folder (default: runs/CONFIG)", flag_values=values)
    define_overrides(values)


def config_from(values: flags.FlagValues) -> tuple[config.Config, Path]:
    """The config with its overrides, and the run's folder."""
    name = required(values, "config")
    folder = files.local_path(values.workdir or Path("runs", Path(name).stem))
    return config.load_config(name, overrides_from(values)), folder
