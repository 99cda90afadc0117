"""How every figure is drawn: one column wide, in black and grey, and the same bytes each time."""

import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import numpy as np

COLUMN_INCHES = 3.3
FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
"""With the metadata to leave out."""
STYLE = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 0.9,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0.8,
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "accelbench",
    "savefig.dpi": 300,
}
MARKERS, DASHES = "os^Dvp<>PXhd+x1234", ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


@dataclass(frozen=True)
class Picture:
    """A figure, drawn when it is first asked for."""

    name: str
    caption: str
    inches: float
    """Its height."""
    draw: Callable[[Any], None]
    """Is given matplotlib's axes."""
    images: dict[str, bytes] = field(default_factory=dict)

    def image(self, form: str) -> bytes:
        from matplotlib import style
        from matplotlib.figure import Figure

        if form not in self.images:
            with style.context(["default", STYLE]):
                figure = Figure((COLUMN_INCHES, self.inches), layout="constrained")
                self.draw(figure.add_subplot())
                figure.savefig(file := io.BytesIO(), format=form, metadata=FORMATS[form])
            self.images[form] = file.getvalue()
        return self.images[form]


def looks(names: Sequence[str], fill: str = "black") -> dict[str, dict[str, Any]]:
    """A marker and a dash for each name, so that no colour is needed."""
    styles = zip(dict.fromkeys(names), cycle(MARKERS), cycle(DASHES))
    return {name: {"marker": mark, "linestyle": dash, "color": "black", "mfc": fill} for name, mark, dash in styles}


def legend_below(axes: Any, columns: int = 3, notes: Sequence[str] = ()) -> None:
    spacing = {"columnspacing": 1, "handlelength": 2.4, "handletextpad": 0.4, "title_fontsize": 6.5}
    title = "\n".join(textwrap.fill(note, 60) for note in dict.fromkeys(notes))
    axes.figure.legend(loc="outside lower center", ncols=columns, title=title or None, **spacing)


def heat_map(axes: Any, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], pattern: str) -> None:
    """Darker is larger, and each cell states its value. NaN leaves a cell empty."""
    known = values[~np.isnan(values)]
    shades = (values - known.min()) / (np.ptp(known) or 1) if known.size else values
    axes.pcolormesh(0.1 + 0.75 * shades, cmap="Greys", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for row, column in np.argwhere(~np.isnan(values)):
        ink = "white" if shades[row, column] > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, format(values[row, column], pattern), ha="center", va="center", color=ink)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
