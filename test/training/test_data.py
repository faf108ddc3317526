import cv2
import numpy as np
import pytest
import torch
from networks import backbone, room_pair, small_recipe
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.training.augmentation import Posed, augment, random_rotation, reshape
from v3reg_ros.training.clips import Clip, ClipCache, ClipPlan, relative_pose
from v3reg_ros.training.config import AugmentationConfig, SamplingConfig
from v3reg_ros.training.labels import Labels
from v3reg_ros.training.sampling import Groups, draw_group, plan_clips
from v3reg_ros.training.sources import generated, recorded, recordings
from v3reg_ros.training.views import PreparedView


def posed(sample):
    return Posed(sample.frame(), sample.T_world_sensor)


def prepared(sample, degrees=0):
    return PreparedView.build(posed(sample), random_rotation(degrees, np.random.default_rng(0)), small_recipe(), 14)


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
    labels = Labels.build(source.pyramid, target.pyramid, relative_pose(source, target))
    gaps, patches = cdist(*labels.points), (source.pyramid.patches.numpy(), target.pyramid.patches.numpy())

    def share(gaps, own, other):
        return np.mean((gaps[own].min(1) < 1) & np.isin(gaps[own].argmin(1), other))

    expected = [[(share(gaps, a, b) + share(gaps.T, b, a)) / 2 for b in patches[1]] for a in patches[0]]
    assert np.max(expected) > 0.5
    assert_allclose(labels.overlaps, expected, atol=1e-5)


def test_a_cached_clip_equals_a_fresh_one_and_damage_is_named(tmp_path):
    recipe, plan = small_recipe({"training.data.views": 4}), ClipPlan(generated("room"), 0)
    vit = backbone(recipe.model.vision)
    cache = ClipCache(tmp_path, recipe, vit)
    cache.add(plan)
    stored, fresh = cache.open(plan), plan.prepare(recipe, vit.patch)
    index = stored.overlaps.max(1).argmax()
    a, b = stored.view(index), fresh.view(index).with_tokens(cache.backbone)
    assert (stored.overlaps == fresh.overlaps).all()
    assert torch.equal(a.pyramid.points, b.pyramid.points)
    assert torch.equal(a.pyramid.stages[1].below.indices, b.pyramid.stages[1].below.indices)
    assert_allclose(a.tokens[0], b.tokens[0], atol=1e-3)
    assert not ClipCache(tmp_path, small_recipe({"training.data.views": 4, "surface.voxel": 0.1}), vit).holds(plan)
    next(tmp_path.rglob(f"{index}.safetensors")).write_bytes(b"")
    with pytest.raises(ValueError, match="is damaged: delete that folder"):
        stored.view(index)


def test_pairs_come_mostly_from_the_band_and_never_from_below_it():
    overlaps = np.array([[0, 0.1, 0.8, 0.01], [0.1, 0, 0, 0], [0.8, 0, 0, 0], [0.01, 0, 0, 0]])
    config, rng = SamplingConfig(views=2, drop_camera=0, above_band=0.25), np.random.default_rng(0)
    drawn = [overlaps[draw_group(Clip(overlaps, int), config, rng).views] for _ in range(400)]
    assert set(drawn) == {0.1, 0.8}
    assert drawn.count(0.1) / 400 == pytest.approx(0.8, abs=0.06)


def test_held_aside_clips_are_other_scenes():
    training, held = plan_clips(small_recipe().training.data, [], [])
    recipe = small_recipe({"training.data.views": 2})
    poses = [plan.prepare(recipe, 14).view(0).T_world_points for plan in (training[0], training[0], held[0])]
    assert torch.equal(poses[0], poses[1])
    assert not torch.allclose(poses[0], poses[2])


def test_poses_that_give_no_overlap_are_explained():
    poses = np.array([np.eye(4), np.eye(4)])
    poses[1, 0, 3] = 1000
    plan = ClipPlan(recorded("millimetres", poses, lambda _: room_pair().source.frame(), outdoor=False), 0)
    clip = plan.prepare(small_recipe(), 14)
    with pytest.raises(ValueError, match="sensor-to-world, in metres"):
        Groups([plan], lambda _: clip, SamplingConfig(), 0)[0]


def test_a_folder_gives_its_frames_with_their_semantics(tmp_path):
    (tmp_path / "semantics").mkdir()
    samples = room_pair().source, room_pair().target
    np.savetxt(tmp_path / "camera-intrinsics.txt", samples[0].intrinsics)
    for index, sample in enumerate(samples):
        stem = tmp_path / f"frame-{index:06d}"
        cv2.imwrite(f"{stem}.color.png", sample.color[..., ::-1])
        cv2.imwrite(f"{stem}.depth.png", (1000 * sample.depth).astype(np.uint16))
        np.savetxt(f"{stem}.pose.txt", sample.T_world_sensor)
    (source,) = recordings(tmp_path, semantics=True)
    with pytest.raises(ValueError, match="frame-000000.npy is missing"):
        source.draw(2, np.random.default_rng(0))
    for index, sample in enumerate(samples):
        points = sample.frame().points
        np.save(tmp_path / "semantics" / f"frame-{index:06d}.npy", np.hstack([points, points[:, 2:]]))
    for view, sample in zip(source.draw(2, np.random.default_rng(0)), samples, strict=True):
        assert_allclose(view.T_world_sensor, sample.T_world_sensor, atol=1e-6)
        assert_allclose(view.frame.semantics[:, 0], view.frame.points[:, 2], atol=0.01)
