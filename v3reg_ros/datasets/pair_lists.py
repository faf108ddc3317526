"""Lists of frame pairs, as CSV files with the columns source, target, band, and overlap or distance."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

from v3reg_ros.datasets.files import read_text
from v3reg_ros.runtime.outputs import written_whole

_DELIMITERS = ",;\t| "


@dataclass(frozen=True)
class ListedPair:
    """Two frames by name. overlap: from 0 to 1. distance: metres between the sensors."""

    source: str
    target: str
    band: str = "all"
    overlap: float | None = None
    distance: float | None = None


def read_pair_list(path: str | Path) -> list[ListedPair]:
    """The pairs below the header line. Only source and target are needed, and other columns are ignored."""
    path = Path(path)
    lines = read_text(path).splitlines()
    start, delimiter, header = _find_header(lines, path)
    pairs = []
    for line, text in enumerate(lines[start + 1 :], start=start + 2):
        cells = _cells(text, delimiter)
        if not any(cells) or cells[0].startswith("#") or [cell.lower() for cell in cells] == header:
            continue
        row, where = dict(zip(header, cells, strict=False)), f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise ValueError(f"{where} has more cells than the header: write decimals with a point")
        if not row.get("source") or not row.get("target"):
            raise ValueError(f"{where} does not name a source and a target: start comments with #")
        overlap, distance = _number(row, "overlap", 1, where), _number(row, "distance", math.inf, where)
        pairs.append(ListedPair(row["source"], row["target"], row.get("band", "").lower() or "all", overlap, distance))
    if not pairs:
        raise ValueError(f"{path} lists no pair: give one on each line below the header")
    return pairs


def write_pair_list(path: Path, pairs: list[ListedPair]) -> None:
    measure = "distance" if any(pair.distance is not None for pair in pairs) else "overlap"
    with written_whole(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["source", "target", "band", measure])
        for pair in pairs:
            value = getattr(pair, measure)
            writer.writerow([pair.source, pair.target, pair.band, "" if value is None else f"{value:.3f}"])


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for index, text in enumerate(lines[:100]):
        for delimiter in _DELIMITERS:
            header = [cell.lower().lstrip("# ") for cell in _cells(text, delimiter)]
            if "source" in header and "target" in header:
                return index, delimiter, header
    raise ValueError(f"{path} has no header: start it with the line source,target")


def _cells(text: str, delimiter: str) -> list[str]:
    text = text[: csv.field_size_limit()].replace("\0", "")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]


def _number(row: dict[str, str], column: str, limit: float, where: str) -> float | None:
    text = row.get(column)
    if not text:
        return None
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 <= value <= limit:
        wanted = "a share from 0 to 1, or a percentage with %" if column == "overlap" else "a number of metres"
        raise ValueError(f"{where}: the {column} is {text[:40]!r}: give {wanted}")
    return value
