"""The command line: `python -m upr.main [COMMAND] --flag=value ...`, or `upr ...`."""

import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from absl import flags

from upr import console
from upr.errors import InputError, Stopped, explained

COMMANDS = {
    "train": "train a classifier, or resume one (the default command)",
    "inspect": "show how a source is read, with a contact sheet",
    "audit": "check a pool for the task's own classes, duplicates and shortcuts",
    "evaluate": "measure a run's error, and how well it rejects unknown images",
    "predict": "classify files, folders and arrays",
    "review": "answer a few questions about pictures, to improve a photos run",
    "calibrate": "set the threshold for saying none of the above",
    "export": "write a model as one file, for ONNX or JAX",
    "prepare": "decode and shrink a source once, for fast streaming",
    "sweep": "train a grid of settings and seeds",
    "report": "turn a sweep into tables, curves and a verdict",
    "complexity": "measure the Rademacher complexity of trained runs",
}


def _usage() -> str:
    lines = (f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return "\n".join(["Usage: upr [COMMAND] --flag=value ...", "", *lines, "", "`upr COMMAND --help` lists its flags."])


def _describe(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, []) else f" (default: {flag.default})"
    return f"  --{flag.name:<32}{flag.help.splitlines()[0].rstrip(';')}{default}"


def _run(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_usage())
        return
    name, *rest = ("train", *arguments) if arguments[0].startswith("-") else arguments
    if name not in COMMANDS:
        raise InputError(f"There is no command {name}; choose one of {', '.join(COMMANDS)}.")
    command, values = importlib.import_module(f"upr.commands.{name}"), flags.FlagValues()
    command.define(values)
    if "--help" in rest or "-h" in rest:
        print(command.__doc__, *(_describe(values[flag]) for flag in values), sep="\n")
        return
    try:
        positional = values([name, *rest])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('. ')}. `upr {name} --help` lists the flags.") from error
    if positional and not getattr(command, "TAKES_SOURCES", False):
        raise InputError(f"`upr {name}` does not expect {positional[0]}; write flags as --name=value.")
    flags.FLAGS.mark_as_parsed()  # Libraries read their own absl flags.
    logging.getLogger("absl").setLevel(logging.ERROR)
    command.run(values, *positional)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for bad input or a failed run, and 128 + the signal for a stopped one."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a name's letters.
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + (stop.signal if isinstance(stop, Stopped) else signal.SIGINT)
    except Exception as error:
        if not (message := explained(error)):
            raise
    print("upr:", console.printable(message), file=sys.stderr)
    return 1


def program() -> NoReturn:
    """`main`, in a process of its own. Importing and tracing make millions of objects that outlive most collections."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()  # Python would walk them all again as it exits.
    sys.exit(status)


if __name__ == "__main__":
    program()
