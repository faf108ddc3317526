import json
import pickle

import numpy as np
import pytest

from v3reg_ros.cli import main
from v3reg_ros.datasets.synthetic import Assets, Camera, make_scene, pose
from v3reg_ros.datasets.synthetic.albedo import Mipmaps
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.solids import Builder, Material


def test_a_pack_holds_indoor_models_by_role_with_their_credits(assets):
    assert set(assets.roles) == {"storage", "sofa", "chair", "desk", "small"}
    assert "Sofa, by Ada: Public domain" in assets.credits
    assert assets.photo_count == assets.texture_count == 1


def test_a_model_stands_on_the_floor_at_its_size_and_offers_its_top(assets):
    desk = assets.model(assets.roles["desk"][0])
    np.testing.assert_allclose(
        [desk.vertices.min(0), desk.vertices.max(0)], [[-0.7, -0.35, 0], [0.7, 0.35, 0.75]], atol=1e-3
    )
    assert len(desk.spots) > 20
    np.testing.assert_allclose(desk.spots[:, 2], 0.75, atol=1e-3)


def test_a_model_faces_y_with_its_texture_the_right_way_round(assets):
    b, camera, model = Builder(np.random.default_rng(0)), Camera.ideal(32, 32, 32), assets.model(0)
    b.mesh(model, (0, 0, 0), (1, 1, 1), *(Material(0, (1, 1, 1), 1, mapped=True) for _ in model.parts))
    hits = Mesh(b.solids()).cast_camera(pose(camera, (0, 1.5, 0.5), -np.pi / 2), camera.intrinsics, camera.shape)
    green = Mipmaps([assets.image("texture", 0)]).albedo(b.solids(), hits, 32)[8::16, 8::16, 1]
    np.testing.assert_allclose(green, [[0, 1], [1, 1]], atol=0.1)


def test_a_pack_goes_to_a_worker_as_its_path(assets):
    sent = pickle.dumps(assets)
    assert len(sent) < 1000 and pickle.loads(sent).credits == assets.credits


def test_a_furnished_kind_without_a_pack_says_how_to_make_one():
    with pytest.raises(ValueError, match="v3reg assets"):
        make_scene("flat", 0)


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_a_truncated_pack_is_refused(assets, tmp_path, share):
    data = assets.path.read_bytes()
    (tmp_path / "cut.npz").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match="not an asset pack"):
        Assets(tmp_path / "cut.npz")


def test_a_pack_of_another_version_is_refused(tmp_path):
    np.savez(tmp_path / "next.npz", index=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match="version 99"):
        Assets(tmp_path / "next.npz")


def test_packing_names_what_is_missing_and_writes_nothing(sources, tmp_path, capsys):
    def complaint(furniture, photos):
        assert main(["assets", str(furniture), str(photos), "-o", str(tmp_path / "out.npz")]) == 1
        return capsys.readouterr().err

    assert "no .sh3f" in complaint(tmp_path, sources)
    assert "3DMatch layout" in complaint(sources, tmp_path)
    (tmp_path / "broken.sh3f").write_text("no zip")
    assert "not a furniture library" in complaint(tmp_path, sources)
    assert not list(tmp_path.glob("out.npz*"))
