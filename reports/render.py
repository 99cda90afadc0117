"""Tables as text: for a terminal, Markdown and LaTeX; and the rows as CSV. Names and reasons stay text in each."""

import csv
import io
import re
import textwrap
from collections.abc import Callable

from tabulate import tabulate

from reports.errors import InputError
from reports.merge import Merged
from reports.records import Row
from reports.tables import Cell, Table, cost_table, score_table
from reports.timing_tables import timing_tables
from reports.timings import Timings

NOT_IN_CSV = {"options", "checkpoints", "exit_counts"}
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "†": r"$^\dagger$",
    "±": r"$\pm$",
}


def render(merged: Merged, form: str) -> str:
    """Both tables as `terminal`, `markdown` or `latex` text, or every row as `csv`."""
    if form == "csv":
        return _csv(merged.rows)
    if form not in FORMS:
        raise InputError(f"Unknown format {form!r}. Choose from: {', '.join([*FORMS, 'csv'])}.")
    return "\n".join(FORMS[form](table) for table in (score_table(merged), cost_table(merged)))


def render_timings(timings: Timings, format: str = "markdown") -> str:
    """The tables of `bench time`, as `terminal`, `markdown` or `latex` text."""
    if format not in FORMS:
        raise InputError(f"Unknown format {format!r}. Choose from: {', '.join(FORMS)}.")
    return "\n".join(map(FORMS[format], timing_tables(timings)))


def _body(table: Table, heading: Callable[[str], str], cell: Callable[[Cell], str]) -> list[list[str]]:
    lines = []
    for group in table.groups:
        if group.heading:
            lines.append([heading(group.heading), *[""] * (len(table.header) - 1)])
        lines += [[cell(member) for member in row] for row in group.rows]
    return lines


def _terminal(table: Table) -> str:
    # The star outlives the bold where the output goes to a file.
    body = _body(table, "[{}]".format, lambda cell: f"\x1b[1m{cell.text} *\x1b[0m" if cell.bold else cell.text)
    notes = [textwrap.fill(note.replace("Bold is", "* is"), 110, subsequent_indent="  ") for note in table.notes]
    return "\n".join([table.caption, "", tabulate(body, table.header, disable_numparse=True), "", *notes, ""])


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", text)

    def cell(member: Cell) -> str:
        return f"**{escape(member.text)}**" if member.bold else escape(member.text)

    body = _body(table, lambda heading: f"*{escape(heading)}*", cell)
    grid = tabulate(body, [escape(name) for name in table.header], "github", disable_numparse=True)
    return "\n".join([f"**{table.caption}**", "", grid, "", *(f"- {escape(note)}" for note in table.notes), ""])


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    def line(cells: list[Cell]) -> str:
        return " & ".join(rf"\textbf{{{escape(c.text)}}}" if c.bold else escape(c.text) for c in cells) + r" \\"

    width = len(table.header)
    body = []
    for group in table.groups:
        body.append(r"\midrule")
        if group.heading:
            body.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape(group.heading)}}}}} \\")
        body += map(line, group.rows)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}[tp]",
            r"\centering\small",
            rf"\caption{{{escape(table.caption)}.}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}",
            r"\toprule",
            line([Cell(name) for name in table.header]),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\parbox{\linewidth}{\footnotesize\raggedright",
            *map(escape, table.notes),
            "}",
            r"\end{table*}",
            "",
        ]
    )


def _csv(rows: list[Row]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, bool):
            return str(value).lower()
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value

    columns = [name for name in Row.model_fields if name not in NOT_IN_CSV]
    text = io.StringIO()
    lines = ([cell(getattr(row, name)) for name in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *lines])
    return text.getvalue()


FORMS = {"terminal": _terminal, "markdown": _markdown, "latex": _latex}
