"""One description of a result, shown as terminal tables and as a self-contained HTML page."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import rich.box
import rich.console
import rich.table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from rich.text import Text

from v3reg_ros.evaluation.picture import encode_picture
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.results import to_json
from v3reg_ros.runtime.outputs import written_whole

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#999999", "#F0E442")
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8ec",
    "font.size": 10,
    "legend.frameon": False,
    "svg.hashsalt": "v3reg",
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Table:
    """Cells are text, or rates, which are shown with their counts. The first `labels` columns name the row."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Rate]]
    note: str = ""
    labels: int = 1


@dataclass(frozen=True)
class Image:
    caption: str
    data: bytes
    media_type: str

    @classmethod
    def of_picture(cls, picture: np.ndarray, caption: str) -> Image:
        return cls(caption, encode_picture(picture, ".jpg"), "image/jpeg")

    @classmethod
    def of_chart(cls, axes: Axes, caption: str) -> Image:
        """Call it inside the `with chart(...)` block that made the axes."""
        buffer = io.BytesIO()
        figure = axes.figure
        assert isinstance(figure, Figure)
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return cls(caption, buffer.getvalue(), "image/svg+xml")

    @property
    def address(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class Gallery:
    """Images side by side."""

    images: Sequence[Image]
    title: str = ""
    note: str = ""


Block = str | Table | Gallery


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and galleries under a heading."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """headlines: the few figures shown large at the top, by name. details: settings and versions, folded away."""

    title: str
    sections: Sequence[Section]
    headlines: Mapping[str, str | Rate] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def chart(x_label: str, y_label: str, size: tuple[float, float] = (5.6, 3.6)) -> Iterator[Axes]:
    """Axes in the report's style, which need no display."""
    with matplotlib.rc_context(_STYLE):
        axes = Figure(figsize=size, constrained_layout=True).add_subplot()
        axes.set(xlabel=x_label, ylabel=y_label)
        yield axes


def write_report(path: Path, report: Report) -> None:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.tests.update(table=lambda it: isinstance(it, Table), rate=lambda it: isinstance(it, Rate))
    page = pages.get_template("report.html.j2").render(report=report, details=to_json(report.details))
    with written_whole(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def print_table(table: Table) -> None:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, column in enumerate(table.columns):
        shown.add_column(_plain(column), justify="left" if index < table.labels else "right", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(_cell, row))
    console = rich.console.Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(_plain(table.title, "bold"), shown)
    console.print(_plain(table.note, "dim"), end="\n\n" if table.note else "\n")


def _cell(cell: str | Rate) -> Text:
    return Text.assemble((cell.percent, "bold"), " ", (cell.support, "dim")) if isinstance(cell, Rate) else _plain(cell)


def _plain(text: str, style: str = "") -> Text:
    """Names come from users' files, so they carry neither markup nor terminal codes."""
    return Text("".join(letter if letter.isprintable() else "?" for letter in text), style)
