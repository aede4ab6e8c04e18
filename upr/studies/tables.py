"""A table, as Markdown and as LaTeX. Names stay text in both."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from upr import console

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$"}
)


class Table(NamedTuple):
    """Each of `groups` is a heading, which may be empty, and the names of the columns below it."""

    groups: Sequence[tuple[str, Sequence[str]]]
    rows: Sequence[Sequence[str]]

    @property
    def headers(self) -> list[str]:
        return [f"{group}: {name}" if group else name for group, names in self.groups for name in names]


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", console.printable(text))


def markdown(table: Table) -> str:
    rows = [table.headers, ["---"] * len(table.headers), *table.rows]
    return "".join(f"| {' | '.join(map(markdown_text, row))} |\n" for row in rows)


def latex(table: Table) -> str:
    """A `tabular` for the booktabs package."""

    def text(cell: str) -> str:
        return console.printable(cell).translate(_LATEX)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    spanned = " & ".join(rf"\multicolumn{{{len(names)}}}{{c}}{{{text(group)}}}" for group, names in table.groups)
    parts = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.headers) - 1)}}}",
        r"\toprule",
        *([spanned + r" \\"] if any(group for group, _ in table.groups) else []),
        line([name for _, names in table.groups for name in names]),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(parts) + "\n"
