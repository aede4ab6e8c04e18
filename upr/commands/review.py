"""upr review --workdir=DIR [--output=FILE.csv --count=N]

Asks about the pictures that would teach a photos run the most, on a local page or in a file. See docs/review.md.
"""

import contextlib
import os
import sys

from absl import flags

from upr import commands, console, files


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("output", None, "a .csv file for the questions, in place of the page", flag_values=values)
    flags.DEFINE_integer("count", 30, "with --output, the number of questions", 1, 10_000, flag_values=values)
    flags.DEFINE_integer("port", 0, "the page's port on 127.0.0.1, or 0 for any free one", 0, 65535, flag_values=values)
    flags.DEFINE_boolean("open", True, "open the page in a browser, if this is a terminal", flag_values=values)


def run(values: flags.FlagValues) -> None:
    folder, output = commands.run_folder(values), commands.output(values, ".csv")
    import upr
    from upr.data import answers
    from upr.review.session import Session

    trained = upr.load(folder, trust_code=values.trust_code).trained
    if output:
        trained.guard(output, "list of questions", overwrite=values.overwrite)
    session = Session(trained)
    if output:
        asked = session.questions(values.count)
        files.write_csv(output, ("path", "guess", "reason"), ((each.path, each.guess, each.reason) for each in asked))
        console.say(f"{output} has {len(asked):,} questions. Put the answers into {session.path}, as path,label.")
        return

    import webbrowser

    from upr.review.server import Server

    answers.check_appendable(session.path)
    session.next_round()
    with contextlib.closing(Server(session, values.port)) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        console.say(f"Open that page. Answers go to {session.path}; Finish or Ctrl-C saves the new model.")
        has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if values.open and sys.stdout.isatty() and has_screen:
            webbrowser.open(server.url)
        server.finished.wait()
    if session.answered:
        commands.show_errors(upr.train(trained.run.config, folder))
        console.say(f"The model in {folder} now follows your answers.")
