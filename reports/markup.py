"""A table, and how it is written for a terminal, Markdown, LaTeX and HTML. Names and reasons stay text in each."""

import html
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from tabulate import tabulate

from reports.errors import InputError

ABSENT = "-"
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "/": r"/\allowbreak{}",
    "†": r"$^\dagger$",
    "∞": r"$\infty$",
    "±": r"$\pm$",
}
PAGE_LINES, NOTE_CHARACTERS = 40, 85
"""What one float may hold, and a line of notes, on the page of a plain article."""


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False


@dataclass(frozen=True)
class Group:
    """Rows under one heading, which may be empty."""

    heading: str
    rows: list[list[Cell]]

    @classmethod
    def plain(cls, heading: str, rows: Iterable[Iterable[str]]) -> "Group":
        return cls(heading, [[Cell(text) for text in row] for row in rows])


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    groups: list[Group]
    notes: list[str]


def written(tables: Iterable[Table], form: str) -> str:
    """Tables as `terminal`, `markdown` or `latex` text, or as a fragment of `html`."""
    if form not in FORMS:
        raise InputError(f"Unknown format {form!r}. Choose from: {', '.join(FORMS)}.")
    return "\n".join(map(FORMS[form], tables))


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def times(speedup: float) -> str:
    if speedup == math.inf:
        return "∞"
    return f"{speedup:,.0f}x" if speedup >= 999.995 else f"{speedup:.2f}x"


def shown(value: float | None, pattern: str) -> str:
    return ABSENT if value is None else format(value, pattern)


def spreadsheet_text(value: object) -> object:
    """For a CSV file. A spreadsheet would run text that starts like a formula; a plain number is none."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and re.match(r"(?![+-][\d.]+\Z)\s*[=+@-]", value) else value


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))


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
    escape = escape_markdown

    def cell(member: Cell) -> str:
        return f"**{escape(member.text)}**" if member.bold else escape(member.text)

    body = _body(table, lambda heading: f"*{escape(heading)}*", cell)
    grid = tabulate(body, [escape(name) for name in table.header], "github", disable_numparse=True)
    notes = (f"- {escape(note)}" for note in table.notes)
    return "\n".join([f"**{escape(table.caption)}**", "", grid, "", *notes, ""])


def _html(table: Table) -> str:
    def tag(name: str, text: str, attributes: str = "") -> str:
        return f"<{name}{attributes}>{html.escape(text)}</{name}>"

    lines = [tag("h2", table.caption), '<div class="wide"><table>']
    lines.append(f"<thead><tr>{''.join(tag('th', name) for name in table.header)}</tr></thead>")
    for group in table.groups:
        heading = tag("th", group.heading, f' colspan="{len(table.header)}"')
        rows = ("".join(tag("td", cell.text, ' class="best"' * cell.bold) for cell in row) for row in group.rows)
        lines += ["<tbody>", *(f"<tr>{row}</tr>" for row in (*[heading] * bool(group.heading), *rows)), "</tbody>"]
    return "\n".join([*lines, "</table></div>", "<ul>", *(tag("li", note) for note in table.notes), "</ul>", ""])


def _pages(table: Table) -> Iterator[Table]:
    """The table in parts that each fit on a page, as a float can't break. A group is cut only if it must be."""
    step = PAGE_LINES - 2
    cuts = (replace(g, rows=g.rows[at : at + step]) for g in table.groups for at in range(0, len(g.rows), step))
    page, room = replace(table, groups=[], notes=[]), float(PAGE_LINES)
    items: list[Group | str] = [*cuts, *table.notes]
    for item in items:
        height = len(item.rows) + 1.5 if isinstance(item, Group) else len(item) / NOTE_CHARACTERS
        if height > room:
            yield page
            page, room = replace(table, caption=f"{table.caption} (continued)", groups=[], notes=[]), PAGE_LINES
        if isinstance(item, Group):
            page.groups.append(item)
        else:
            page.notes.append(item)
        room -= height
    yield page


def _latex(table: Table) -> str:
    return "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n".join(map(_latex_float, _pages(table)))


def _latex_float(table: Table) -> str:
    escape, width = _escape_latex, len(table.header)

    def line(cells: list[Cell]) -> str:
        return " & ".join(rf"\textbf{{{escape(c.text)}}}" if c.bold else escape(c.text) for c in cells) + r" \\"

    body = []
    for group in table.groups:
        body.append(r"\midrule")
        if group.heading:
            body.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape(group.heading)}}}}} \\")
        body += map(line, group.rows)
    grid = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}",
        r"\toprule",
        line([Cell(name) for name in table.header]),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(
        [
            r"\begin{table*}[tp]",
            r"\centering\small",
            rf"\caption{{{escape(table.caption)}.}}",
            *(grid if body else []),
            r"\par\smallskip\parbox{\linewidth}{\footnotesize\raggedright",
            *map(escape, table.notes),
            "}",
            r"\end{table*}",
            "",
        ]
    )


FORMS = {"terminal": _terminal, "markdown": _markdown, "latex": _latex, "html": _html}
