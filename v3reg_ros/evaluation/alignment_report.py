"""The report of `v3reg align`: the model, the graph of views, and why any view was left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from matplotlib.collections import LineCollection

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.map_picture import draw_map
from v3reg_ros.evaluation.picture import draw_clouds
from v3reg_ros.evaluation.report import COLORS, Block, Gallery, Image, Report, Section, Table, chart
from v3reg_ros.evaluation.results import environment
from v3reg_ros.mapping.joining.views import Alignment
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT

_MOST_GRAPHS, _MOST_LABELS, _MOST_THUMBNAILS = 4, 60, 24
_THUMBNAIL = 400


def report(title: str, result: Alignment, cloud: Cloud, details: Mapping[str, Any]) -> Report:
    """cloud: of the largest group."""
    joined, dropped = len(result.groups[0]), [link for link in result.links if link.dropped]
    picture = Image.of_picture(draw_map(result.map, MAP_SEGMENT, [cloud]), "The largest group. Dots are its sensors.")
    sections = [Section("Model", [Gallery([picture])])]
    several = [number for number, group in enumerate(result.groups) if len(group) > 1]
    if several:
        note = "Each line is a registration that the others bear out. A dashed red one was accepted, and then dropped."
        sections.append(
            Section("Graph", [Gallery([_graph(result, each) for each in several[:_MOST_GRAPHS]], "", note)])
        )
    if result.left_out:
        sections.append(Section("Left out", _left_out(result)))
    if dropped:
        rows = [(link.source, link.target, f"{link.confidence:.3f}", f"{link.overlap:.0%}") for link in dropped]
        table = Table("Accepted pairs that loops contradict", ["View", "View", "Confidence", "Overlap"], rows, labels=2)
        sections.append(Section("Dropped", [table]))
    sections.append(Section("Views", [_views(result)]))
    headlines = {
        "Views joined": f"{joined} of {joined + len(result.left_out)}",
        "Groups": str(len(result.groups)),
        "Pairs tried": str(result.pairs),
        "Links": str(len(result.links) - len(dropped)),
        "Links dropped": str(len(dropped)),
    }
    return Report(f"Alignment of {title}", sections, headlines, details={**details, **environment()})


def _graph(result: Alignment, number: int) -> Image:
    """Each view stands at the middle of what it saw, since a camera that only turns stays in one place."""
    keyframes = result.map.segment(number)
    middles = np.array([each.pose[:3] @ (*each.sketch.mean(axis=0), 1) for each in keyframes])
    middles -= middles.mean(axis=0)
    plane = np.linalg.eigh(middles.T @ middles)[1][:, :0:-1]
    places = dict(zip(result.groups[number], middles @ plane, strict=True))
    with chart("metres", "metres", (7.5, 5.5)) as axes:
        for dropped, color, style in ((False, COLORS[5], "-"), (True, COLORS[4], "--")):
            links = [each for each in result.links if each.dropped == dropped and each.source in places]
            lines = [np.array([places[each.source], places[each.target]]) for each in links]
            axes.add_collection(LineCollection(lines, colors=color, linestyles=style, linewidths=1.2))
        x, y = np.transpose(list(places.values()))
        axes.scatter(x, y, s=22, zorder=3)
        for name, place in places.items() if len(places) <= _MOST_LABELS else ():
            label = "".join(letter if letter.isascii() and letter.isprintable() else "?" for letter in name[-24:])
            axes.annotate(label, place, (4, 4), textcoords="offset points", fontsize=7)
        axes.set_aspect("equal", "datalim")
        return Image.of_chart(axes, f"Group {number}: {len(places)} views, each at the middle of what it saw")


def _left_out(result: Alignment) -> list[Block]:
    numbers = {name: str(number) for number, group in enumerate(result.groups) for name in group}
    rows = [(name, numbers.get(name, "none"), why) for name, why in result.left_out.items()]
    note = "To join a group, add a view that overlaps both it and the model. `v3reg export --segment` writes any group."
    apart = [
        (name, keyframe)
        for number, group in enumerate(result.groups[1 : _MOST_THUMBNAILS + 1], 1)
        for name, keyframe in zip(group, result.map.segment(number), strict=True)
    ]
    images = [Image.of_picture(_thumbnail(keyframe), name) for name, keyframe in apart[:_MOST_THUMBNAILS]]
    return [Table("Views outside the largest group", ["View", "Group", "Why"], rows, note, 3), Gallery(images)]


def _thumbnail(keyframe: Keyframe) -> np.ndarray:
    if not keyframe.frame.views:
        cloud = Cloud(np.asarray(keyframe.points), np.asarray(keyframe.colors), keyframe.frame.origin)
        return draw_clouds([cloud], size=(_THUMBNAIL, _THUMBNAIL * 3 // 4))
    image = keyframe.frame.unpack().views[0].image
    size = _THUMBNAIL, max(_THUMBNAIL * image.shape[0] // image.shape[1], 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _views(result: Alignment) -> Table:
    counts: Counter[str] = Counter()
    best: dict[str, float] = {}
    for link in (each for each in result.links if not each.dropped):
        for name in (link.source, link.target):
            counts[name] += 1
            best[name] = max(best.get(name, 0.0), link.confidence)
    rows = [
        (name, str(number), str(counts[name]), f"{best[name]:.3f}" if name in best else "")
        for number, group in enumerate(result.groups)
        for name in group
    ]
    note = "A view with one link has no loop to confirm it."
    return Table("Each view's links", ["View", "Group", "Links", "Best confidence"], rows, note)
