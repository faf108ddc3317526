"""Results on real pairs that barely overlap, through the public API alone."""

import numpy as np
import pytest
from recordings import real
from walks import registrar

from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.pair_lists import read_pair_list
from v3reg_ros.evaluation.metrics import RMSE_RULE, V3REG_RULE, pose_error


def outcomes(folder, name, bands, preset, rule):
    """Each pair's error over the largest that is right, and whether it was accepted."""
    sequence, found = open_sequence(real(folder)), []
    for pair in [pair for pair in read_pair_list(real(f"pairs/{name}.csv")) if pair.band in bands][::3]:
        source, target = sequence[pair.source], sequence[pair.target]
        result = registrar(preset).register(source.frame(), target.frame())
        truth = np.linalg.inv(target.T_world_sensor) @ source.T_world_sensor
        found.append((rule.excess(pose_error(result.T_target_source, truth, source.frame().points)), result.accepted))
    excess, accepted = zip(*found, strict=True)
    return np.array(excess), np.array(accepted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "recall", "usable"),
    [("3dmatch/7-scenes-redkitchen", "kitchen", 0.88, 0.7), ("replica-downstairs", "downstairs", 0.73, 0.38)],
)
def test_rooms_at_2_to_30_percent_overlap(folder, name, recall, usable):
    excess, accepted = outcomes(folder, name, ("low", "tiny"), "indoor", RMSE_RULE)
    assert (excess < 1).mean() >= recall and (accepted & (excess < 1)).mean() >= usable
    assert excess[accepted].max() < 1.5


@pytest.mark.slow
def test_a_road_at_20_and_30_metres():
    excess, accepted = outcomes("kitti-odometry", "kitti-04", ("20m", "30m"), "outdoor", V3REG_RULE)
    assert accepted.all() and excess.max() < 1
