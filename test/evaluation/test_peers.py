import numpy as np
import pytest
from recordings import room

from v3reg_ros.cli.evaluate_pairs import PEERS
from v3reg_ros.evaluation.metrics import RMSE_RULE, pose_error
from v3reg_ros.evaluation.peers import make_peer
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert


@pytest.fixture(params=PEERS)
def peer(request):
    if request.param == "kiss-matcher":
        pytest.importorskip("kiss_matcher", reason="the bench extra is not installed")
    return make_peer(request.param, "indoor")


def test_each_peer_solves_an_easy_pair_quietly(peer, capfd):
    source, target = room()[1], room()[0]
    estimate = peer.align(peer.prepare(source.frame()), peer.prepare(target.frame()))
    truth, points = invert(target.T_world_sensor) @ source.T_world_sensor, source.frame().points
    assert not RMSE_RULE.right(pose_error(np.eye(4), truth, points))
    assert RMSE_RULE.right(pose_error(estimate.T_target_source, truth, points))
    assert estimate.accepted
    assert capfd.readouterr().out == ""


def test_each_peer_rejects_a_frame_with_no_points(peer):
    frame = room()[0].frame()
    assert not peer.align(peer.prepare(Frame(frame.points[:0], frame.views)), peer.prepare(frame)).accepted
