import json

import numpy as np
import pytest

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.picture import LIDAR_UP, draw_clouds
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.report import Gallery, Image, Report, Section, Table, chart, print_table, write_report
from v3reg_ros.evaluation.results import write_results

NAME = "<script>[bold]$\\nope$\x1b[2J"
TABLE = Table(NAME, [NAME, "recall"], [[NAME, Rate(3, 4)]], NAME)
FLOOR = np.pad(np.mgrid[-1:1:0.02, -1:1:0.02].reshape(2, -1).T, ((0, 0), (0, 1)))


def test_a_page_shows_names_as_text_and_needs_no_other_file(tmp_path):
    with chart(NAME[:-4], "recall") as axes:
        axes.plot([0, 1])
        image = Image.of_chart(axes, NAME)
    section = Section(NAME, [NAME, TABLE, Gallery([image], NAME, NAME)])
    write_report(tmp_path / "report.html", Report(NAME, [section], {NAME: NAME}, [NAME], {NAME: NAME}))
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;[bold]" in page
    assert "3/4 [30, 95]" in page
    assert page.count("src=") == page.count('src="data:') == 1


def test_the_terminal_shows_names_as_text(capsys):
    print_table(TABLE)
    shown = capsys.readouterr().out
    assert shown.count("<script>[bold]") == 4
    assert "\x1b[2J" not in shown


def test_results_are_strict_json_with_a_version(tmp_path):
    write_results(tmp_path / "results.json", "kind", 3, {"rate": Rate(1, 2), "error": np.array([np.inf, 1])})
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["format"], results["version"], results["error"]) == ("kind", 3, [None, 1])
    assert (results["rate"]["value"], results["rate"]["total"]) == (0.5, 2)
    assert results["versions"]["numpy"] == np.__version__


def red_and_green(picture):
    red, green, _ = picture.astype(int).transpose(2, 0, 1)
    return (red > green + 80).mean(), (green > red + 80).mean()


@pytest.mark.parametrize("offset", [0, 5e6])
def test_a_ceiling_hides_the_floor_unless_it_was_seen_from_below(offset):
    def draw(viewpoint):
        floor = Cloud(FLOOR + offset, viewpoint=viewpoint).painted((0, 255, 0))
        ceiling = Cloud(FLOOR + (0, 0, 0.1) + offset, viewpoint=viewpoint).painted((255, 0, 0))
        return red_and_green(draw_clouds([floor, ceiling], LIDAR_UP, size=(240, 160)))

    (red, green), (red_from_inside, green_from_inside) = draw(None), draw(np.array([0, 0, 0.05]) + offset)
    assert red > 0.2 > 0.06 > green
    assert green_from_inside > 0.2 > 0.01 > red_from_inside


def test_a_trajectory_is_drawn_over_the_cloud():
    path = np.array([[-0.8, 0, 0.2], [0.8, 0, 0.2]])
    plain, marked = (draw_clouds([Cloud(FLOOR)], LIDAR_UP, it, size=(240, 160)) for it in (None, path))
    assert red_and_green(plain)[0] == 0 < red_and_green(marked)[0]


@pytest.mark.parametrize(
    "points", [np.zeros((0, 3)), np.ones((1, 3)), np.ones((9, 3)), np.outer(range(9), (1.0, 0, 0))]
)
def test_a_degenerate_cloud_still_gives_a_picture(points):
    assert draw_clouds([Cloud(points)], size=(64, 48)).shape == (48, 64, 3)
