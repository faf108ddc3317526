from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import room_pair, small_recipe
from numpy.testing import assert_allclose
from recordings import write_3dmatch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.runtime.device import leaves
from v3reg_ros.training.augmentation import Posed, augment, random_rotation, reshape
from v3reg_ros.training.clips import Clip, ClipPlan
from v3reg_ros.training.config import AugmentationConfig, SamplingConfig
from v3reg_ros.training.labels import Labels
from v3reg_ros.training.sampling import Groups, draw_group, plan_clips
from v3reg_ros.training.sources import generated, recorded, recordings
from v3reg_ros.training.supply import ClipCache, Preparer, pools
from v3reg_ros.training.views import PreparedView

CPU = torch.device("cpu")


def posed(sample):
    return Posed(sample.frame(), sample.T_world_sensor)


def prepared(sample, degrees=0):
    return PreparedView.build(posed(sample), random_rotation(degrees, np.random.default_rng(0)), small_recipe(), 14)


def relative_pose(source, target):
    return (invert(target.T_world_points) @ source.T_world_points).float()


def clip_of(plan, recipe):
    return plan.prepare(recipe, 14).unpack(CPU)


def colors(frame):
    view = frame.views[0]
    pixels, inside = project(transform_points(view.T_camera_sensor, frame.points), view.intrinsics, view.image.shape)
    return view.image[tuple(pixels[inside].round().astype(int).T[::-1])]


@pytest.mark.parametrize("mirror", [False, True])
def test_scaling_and_mirroring_keep_points_on_their_pixels_and_poses_true(mirror):
    before = posed(synthetic.draw_views(synthetic.make_scene("street", 0), 1, sensor=synthetic.Lidar(16)).samples[0])
    after = reshape(before, 1.1, mirror)
    assert (colors(after.frame) == colors(before.frame)).all(axis=1).mean() > 0.99
    world = [transform_points(view.T_world_sensor, view.frame.points) for view in (before, after)]
    assert_allclose(world[1], world[0] * (-1.1 if mirror else 1.1, 1.1, 1.1), atol=1e-3)
    assert np.linalg.det(after.T_world_sensor) == pytest.approx(1)


def test_jitter_and_colour_change_a_view_and_zero_amounts_do_not():
    view, none = posed(room_pair().source), AugmentationConfig(scale=0, jitter=0, color=0, mirror=0)
    for config, changes in ((none, False), (AugmentationConfig(scale=0, mirror=0), True)):
        (changed,) = augment([view], config, 0.06, np.random.default_rng(0))
        assert (changed.frame.points != view.frame.points).any() == changes
        assert (changed.frame.views[0].image != view.frame.views[0].image).any() == changes
        assert abs(changed.frame.points - view.frame.points).max() < 0.06


def test_a_turned_view_keeps_its_pixels_and_its_place_in_the_world():
    straight, turned = prepared(room_pair().source), prepared(room_pair().source, 360)
    assert not torch.allclose(straight.pyramid.points, turned.pyramid.points, atol=0.1)
    assert torch.equal(straight.lifting.position, turned.lifting.position)
    moved = transform_points(relative_pose(turned, straight).numpy(), turned.pyramid.points.numpy())
    assert_allclose(moved, straight.pyramid.points, atol=1e-4)


def test_patch_overlap_is_the_mean_share_of_points_matched_in_the_other_patch():
    source, target = prepared(room_pair().source), prepared(room_pair().target)
    moved = torch.from_numpy(transform_points(relative_pose(source, target).numpy(), source.pyramid.points.numpy()))
    points = [it[None] / source.pyramid.voxel for it in (moved, target.pyramid.points)]
    patches = source.pyramid.patches, target.pyramid.patches
    labels = Labels.build(points, [torch.ones(it.shape[:2]) for it in points], [it[None] for it in patches])
    gaps, patches = cdist(points[0][0], points[1][0]), [it.numpy() for it in patches]

    def share(gaps, own, other):
        return np.mean((gaps[own].min(1) < 1) & np.isin(gaps[own].argmin(1), other))

    expected = [[(share(gaps, a, b) + share(gaps.T, b, a)) / 2 for b in patches[1]] for a in patches[0]]
    assert np.max(expected) > 0.5
    assert_allclose(labels.overlaps[0], expected, atol=1e-5)


def test_a_cached_clip_equals_a_fresh_one_and_damage_is_named(tmp_path):
    recipe, plan = small_recipe({"training.data.views": 4}), ClipPlan(generated("room"), 0)
    cache = ClipCache(tmp_path, Preparer(recipe, 14, CPU))
    list(cache.adding([plan]))
    stored, fresh = cache.open(plan), clip_of(plan, recipe)
    assert (stored.overlaps == fresh.overlaps).all()
    torch.testing.assert_close(*(dict(leaves(tuple(clip.views))) for clip in (stored, fresh)), rtol=0, atol=0)
    other = small_recipe({"training.data.views": 4, "surface.voxel": 0.1})
    assert (cache.missing([plan]), ClipCache(tmp_path, Preparer(other, 14, CPU)).missing([plan])) == ([], [plan])
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"")
    with pytest.raises(ValueError, match="is damaged: delete it"):
        ClipCache(tmp_path, cache.prepare).open(plan)


def test_a_stream_keeps_its_latest_clips_and_can_start_at_any_step():
    recipe = small_recipe({"training.data": {"views": 2, "new_clips": 0.5, "pool": 2, "generated": {"island": 1}}})
    plans, prepare = plan_clips(recipe.training.data, [], [])[0], Preparer(recipe, 14, CPU)
    whole, later = ([list(pool) for pool in pools(plans, prepare, range(start, 6), 0, 1)] for start in (0, 4))
    assert whole[4:] == later
    assert (list(map(len, whole)), len({plan for pool in whole for plan in pool})) == ([1, 1, 2, 2, 2, 2], 3)


def test_zooming_keeps_points_on_their_pixels():
    view, config = posed(room_pair().source), AugmentationConfig(scale=0, jitter=0, color=0, mirror=0, zoom=1)
    part = augment([view], config, 0.06, np.random.default_rng(0))[0].frame
    assert 0.25 < len(part.points) / len(view.frame.points) < 0.9
    assert (colors(part) == colors(replace(part, views=view.frame.views))).all(axis=1).mean() > 0.99


def test_pairs_come_mostly_from_the_band_and_never_from_below_it():
    overlaps = np.array([[0, 0.1, 0.8, 0.01], [0.1, 0, 0, 0], [0.8, 0, 0, 0], [0.01, 0, 0, 0]])
    config, rng = SamplingConfig(views=2, drop_camera=0, above_band=0.25), np.random.default_rng(0)
    drawn = [overlaps[draw_group(Clip(overlaps, range(4)), config, rng).views] for _ in range(400)]
    assert set(drawn) == {0.1, 0.8}
    assert drawn.count(0.1) / 400 == pytest.approx(0.8, abs=0.06)


def test_held_aside_clips_are_other_scenes():
    training, held = plan_clips(small_recipe().training.data, [], [])
    recipe = small_recipe({"training.data.views": 2})
    poses = [clip_of(plan, recipe).views[0].T_world_points for plan in (training[0], training[0], held[0])]
    assert torch.equal(poses[0], poses[1])
    assert not torch.allclose(poses[0], poses[2])


def test_poses_that_give_no_overlap_are_explained():
    poses = np.array([np.eye(4), np.eye(4)])
    poses[1, 0, 3] = 1000
    plan = ClipPlan(recorded("millimetres", poses, lambda _: room_pair().source.frame(), outdoor=False), 0)
    clip = clip_of(plan, small_recipe())
    with pytest.raises(ValueError, match="sensor-to-world, in metres"):
        Groups([plan], lambda _: clip, SamplingConfig(), 0)[0]


def test_a_folder_gives_its_frames_with_their_semantics(tmp_path):
    samples = room_pair().source, room_pair().target
    (write_3dmatch(tmp_path, samples) / "seq-01" / "semantics").mkdir()
    (source,) = recordings(tmp_path, semantics=True)
    with pytest.raises(ValueError, match="frame-000000.npy is missing"):
        source.draw(2, np.random.default_rng(0))
    for index, sample in enumerate(samples):
        points = sample.frame().points
        np.save(tmp_path / "seq-01" / "semantics" / f"frame-{index:06d}.npy", np.hstack([points, points[:, 2:]]))
    for view, sample in zip(source.draw(2, np.random.default_rng(0)), samples, strict=True):
        assert_allclose(view.T_world_sensor, sample.T_world_sensor, atol=1e-6)
        assert_allclose(view.frame.semantics[:, 0], view.frame.points[:, 2], atol=0.01)


def test_fragments_are_fused_from_consecutive_frames(tmp_path):
    samples = [room_pair().source, room_pair().target] * 2
    write_3dmatch(tmp_path, samples)
    (source,) = recordings(tmp_path, semantics=False, fragment=2)
    first, _ = source.draw(9, np.random.default_rng(0))
    assert len(first.frame.views) == 2
    assert_allclose(first.T_world_sensor, samples[0].T_world_sensor, atol=1e-6)
    seen = np.vstack([transform_points(it.T_world_sensor, it.frame().points) for it in samples[:2]])
    assert np.median(KDTree(seen).query(transform_points(first.T_world_sensor, first.frame.points))[0]) < 0.03
