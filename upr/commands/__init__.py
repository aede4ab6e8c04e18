"""One file a command, each with `define(flags)` and `run(flags)`. Heavy imports wait until `run`."""

from pathlib import Path

from absl import flags

from upr import config
from upr.errors import InputError


def required(values: flags.FlagValues, name: str) -> str:
    if not values[name].value:
        raise InputError(f"--{name} is missing; give {values[name].help}.")
    return values[name].value


def define_run(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "the folder of a trained run", flag_values=values)


def define_config(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", None, "a config file, or a shipped one such as quickstart", flag_values=values)
    flags.DEFINE_string("workdir", None, "the run's folder (default: runs/CONFIG)", flag_values=values)
    for name, default in config.flatten(config.Config()).items():
        define = flags.DEFINE_boolean if isinstance(default, bool) else flags.DEFINE_string
        define(f"config.{name}", None, type(default).__name__, flag_values=values)  # type: ignore[operator]


def config_from(values: flags.FlagValues) -> tuple[config.Config, Path]:
    """The config with its overrides, and the run's folder."""
    name = required(values, "config")
    given = {flag: values[flag].value for flag in values if flag.startswith("config.") and values[flag].present}
    settings = config.load_config(name, {flag.removeprefix("config."): value for flag, value in given.items()})
    return settings, Path(values.workdir or Path("runs", Path(name).stem)).expanduser()
