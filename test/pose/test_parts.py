from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from v3reg_ros.geometry.batched import apply, compose, rotation
from v3reg_ros.geometry.consensus import squared_errors
from v3reg_ros.pose.directions import Directions, quarter_turns
from v3reg_ros.pose.likeness import Likeness, Places
from walks import registrar, scene, view

from v3reg_ros.config import SurfaceConfig
from v3reg_ros.datasets import synthetic
from v3reg_ros.encoding import Geometry
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.pose.calibration import Linear
from v3reg_ros.pose.hypotheses import best_distinct, local_to_global
from v3reg_ros.pose.judgement import confidence_of, standing
from v3reg_ros.pose.search import examine, inspect
from v3reg_ros.pose.shading import Shading
from v3reg_ros.pose.verification import verify
from v3reg_ros.pose.voting import vote


def unit(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1)


@pytest.fixture(params=range(3))
def T(request):
    torch.manual_seed(request.param)
    return compose(rotation(torch.randn(3)), torch.randn(3))


def test_one_of_the_quarter_turns_is_the_true_rotation(T):
    def normals():
        return unit(
            torch.cat([torch.eye(3)[torch.randint(3, (1500,))] + 0.07 * torch.randn(1500, 3), torch.randn(500, 3)])
        )

    turns = quarter_turns(Directions.find(normals(), 2000), Directions.find(normals() @ T[:3, :3].T, 2000))
    assert np.degrees(Rotation.from_matrix(turns @ T[:3, :3].T).magnitude().min()) < 1.5


def test_votes_find_a_pose_from_one_right_match_in_two_hundred(T):
    source, target = (torch.cat([4 * torch.rand(2000, 3), unit(torch.randn(2000, 3))], 1) for _ in range(2))
    target[::200] = torch.cat([apply(T, source[::200, :3]), source[::200, 3:] @ T[:3, :3].T], 1)
    rotations = torch.cat([rotation(torch.randn(23, 3)), T[None, :3, :3]])
    assert (vote(rotations, source, target, torch.ones(2000), torch.eye(3), 0.2, 5)[0] - T).abs().max() < 0.03


def test_lgr_finds_the_pose_that_most_patches_share(T):
    source, patches = torch.randn(400, 3), torch.arange(400) // 10
    target = torch.where(patches[:, None] % 5 == 0, apply(T, source) + 0.01 * torch.randn(400, 3), torch.randn(400, 3))
    assert (local_to_global(source, target, torch.rand(400), patches, 0.1) - T).abs().max() < 0.02


def test_near_copies_of_a_better_pose_are_passed_over(T):
    poses = T.repeat(4, 1, 1)
    poses[:, 0, 3] += torch.tensor([0, 0.05, 1, 2])
    assert best_distinct(poses, torch.eye(4), 0.1, 2).tolist() == [0, 2]


def test_only_a_different_pose_is_a_rival():
    apart = torch.tensor([[0.0, 1, 9], [1, 0, 9], [9, 9, 0]])
    assert standing(torch.tensor([8.0, 7.9, 3]), apart)["lead"] == pytest.approx(5)


def test_gradients_agree_with_finite_differences():
    frame = view(0).frame()
    geometry = Geometry.build(frame, SurfaceConfig(), torch.device("cpu"))
    shading, points = Shading.build(frame.views[0].image, geometry.projectors[0]), geometry.surface.points
    step = 0.01 * unit(torch.randn(points.shape, generator=torch.Generator().manual_seed(0)))
    here, ahead, behind = (shading.at(points + side * step, 0.05)[0] for side in (0, 1, -1))
    predicted, measured = (here[1:4] * step.T).sum(0), (ahead[0] - behind[0]) / 2
    assert np.corrcoef(predicted, measured)[0, 1] > 0.85
    assert predicted @ measured / (predicted @ predicted) == pytest.approx(1, abs=0.2)


def test_evidence_tells_the_right_pose_from_one_pushed_into_empty_space():
    source, target = (registrar().encode(view(step).frame()) for step in (2, 0))
    truth = (
        target.T_working_sensor
        @ invert(view(0).T_world_sensor)
        @ view(2).T_world_sensor
        @ invert(source.T_working_sensor)
    )
    poses = torch.tensor(truth, dtype=torch.float32).repeat(2, 1, 1)
    poses[1, 2, 3] -= 0.5
    with registrar().running():
        pair = registrar().match(source, target)
    evidence = verify(poses, pair, pair.source.dense, pair.target.dense, 3000, 1.0)
    assert evidence.violating[0] < 0.03 * evidence.touching[0] and evidence.violating[1] > 10 * evidence.violating[0]
    assert evidence.same_edges[0] > 3 * evidence.same_edges[1] and evidence.inliers[0] > 3 * evidence.inliers[1]


def test_squared_errors_equal_the_distances_squared(T):
    source, target = 30 * torch.randn(2, 200, 3)
    poses = torch.stack([T, T @ T])
    expected = (apply(poses, source) - target).square().sum(-1)
    torch.testing.assert_close(squared_errors(poses, source, target), expected, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_every_place_stands_on_one_of_its_own_points(seed):
    torch.manual_seed(seed)
    oriented, matched = torch.randn(900, 6), torch.randperm(900)[:600]
    places = Places.build(oriented, matched, 0.3)
    assert torch.equal(places.of_point[places.centres], torch.arange(len(places.centres)))
    assert (places.of_point == len(places.centres)).sum() == 300


def test_a_place_that_is_like_all_others_says_nothing():
    places = Places.build(torch.eye(6)[:3], torch.arange(3), 0.01)
    odds = torch.tensor([[9.0, 9, 9], [0, 9, 0], [0, 0, 9]])
    table = Likeness.of(places, places, lambda *_: odds).table
    assert table[1, 1] > table[0, 1] + 0.3 and table[1, 2] < -1 and not table[3].any()


def cues_at_the_truth(source, target):
    a, b = registrar().encode(source.frame()), registrar().encode(target.frame())
    truth = b.T_working_sensor @ invert(target.T_world_sensor) @ source.T_world_sensor @ invert(a.T_working_sensor)
    with registrar().running():
        pair = registrar().match(a, b)
    found = examine(torch.tensor(truth[None], dtype=torch.float32), pair, 1)
    return {name: float(value) for name, value in (found.cues | inspect(found, 0, pair)).items()}


def test_the_networks_odds_are_low_where_a_pose_joins_different_things():
    moved = replace(view(2), T_world_sensor=view(0).T_world_sensor)
    assert cues_at_the_truth(view(2), view(0))["low_odds"] > cues_at_the_truth(moved, view(0))["low_odds"] + 2


def test_hue_counts_against_a_repainted_room_but_exposure_and_white_balance_do_not():
    same, tinted, repainted = (
        cues_at_the_truth(replace(view(2), color=color.astype(np.uint8)), view(0))
        for color in (view(2).color, view(2).color * [0.8, 0.7, 0.6], view(2).color[..., ::-1])
    )
    assert min(same["hue_share"], tinted["hue_share"], tinted["tone_share"]) > 0.8 and repainted["hue_share"] < 0


def test_marks_agree_only_where_the_same_print_is_on_the_wall():
    pair = synthetic.draw_pair(scene("textured_wall", 0), 0, (0.5, 0.9))
    other = synthetic.render(scene("textured_wall", 1), pair.source.T_world_sensor)
    same, different = (cues_at_the_truth(source, pair.target) for source in (pair.source, other))
    assert same["same_marks_log"] > different["same_marks_log"] + 1  # Both walls are of brick.
    assert same["other_marks_share"] > -0.2 and different["other_marks_share"] < -0.5


def test_a_rival_as_good_halves_the_confidence_however_well_the_pose_fits():
    sure = [Linear(weights={"score": 1.0})]
    cues = {"score": torch.tensor(20.0), "lead": torch.tensor([0.5, 5]), "twin": torch.tensor(0.0)}
    assert confidence_of(cues, sure).tolist() == pytest.approx([0.5, 1])
