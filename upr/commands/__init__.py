"""One file a command, each with `define(flags)` and `run(flags)`. Heavy imports wait until `run`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from upr import config
from upr.errors import InputError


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
    folders = [Path(folder).expanduser() for folder in ([given] if isinstance(given, str) else given)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}; give --workdir the folder that training wrote.")
    return folders


def run_folder(values: flags.FlagValues) -> Path:
    return run_folders(values)[0]


def output(values: flags.FlagValues, *suffixes: str, inputs: Sequence[str] = ()) -> Path | None:
    """The path in --output, unless writing there would destroy an input or a part of the run."""
    if not values.output:
        return None
    from upr.runs.folder import FILES

    path = Path(values.output).expanduser()
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        raise InputError(f"--output is {path}; give the name of a {' or '.join(suffixes) or 'new'} file.")
    precious = [*map(Path, inputs), *(folder / name for folder in run_folders(values) for name in FILES)]
    if path.resolve() in {each.resolve() for each in precious}:
        raise InputError(f"--output would replace {path}, which is an input or a part of the run; give another name.")
    return path


def in_folder_if_writable(folder: Path, name: str) -> Path | None:
    """Where an extra goes by default. A run may lie in a folder that its user can only read."""
    return folder / name if os.access(folder, os.W_OK) else None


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
    folder = Path(values.workdir or Path("runs", Path(name).stem)).expanduser()
    return config.load_config(name, overrides_from(values)), folder
