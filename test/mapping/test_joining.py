import copy
from dataclasses import replace

import numpy as np
import pytest
import walks
from walker import COVERED
from walks import assert_near

from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.joining.views import MOST_VIEWS, align_views

STEPS = (9, 0, 12, 3, 6)


def assert_true(group):
    first, *others = group
    for name in others:
        truth = invert(walks.view(int(first)).T_world_sensor) @ walks.view(int(name)).T_world_sensor
        assert_near(invert(group[first]) @ group[name], truth, metres=0.08, degrees=2)


def test_shuffled_views_make_one_level_model_and_strangers_stay_out():
    views = {str(step): walks.view(step).frame for step in STEPS}
    result = align_views(walks.registrar(), {"hall": walks.elsewhere("hall").frame(), "dark": COVERED, **views})
    assert [set(group) for group in result.groups] == [set(views), {"hall"}]
    assert_true(result.groups[0])
    np.testing.assert_allclose(result.groups[0]["0"][2], walks.view(0).T_world_sensor[2], atol=0.05)
    assert "too few points" in result.left_out["dark"] and "confidence" in result.left_out["hall"]
    assert len(result.map.segment(0)) == len(views)


@pytest.mark.parametrize("shift", [(0.9, 0, 0, 0, 0, 0), (0, 0, 0, 0, 2.5, 0)], ids=["into the others", "away"])
def test_a_sure_and_wrong_registration_places_no_view(shift):
    honest, frames = walks.registrar(), {str(step): walks.view(step).frame() for step in (0, 2, 4, 6)}
    lying, sizes = copy.copy(honest), {len(honest.encode(frames[name]).points) for name in ("0", "2")}

    def register(source, target, prior=None):
        found = honest.register(source, target, prior)
        if {len(source.points), len(target.points)} != sizes:
            return found
        return replace(found, T_target_source=found.T_target_source @ motion_of(np.array(shift)), confidence=1.0)

    lying.register = register
    result = align_views(lying, frames)
    for group in result.groups:
        assert_true(group)
    assert len(result.groups[0]) >= 3


def test_too_many_views_are_refused_before_any_is_read():
    with pytest.raises(ValueError, match="above the limit"):
        align_views(walks.registrar(), dict.fromkeys(map(str, range(MOST_VIEWS + 1))))
