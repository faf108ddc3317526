import pytest

from v3reg_ros.config import load_config, locate_weights
from v3reg_ros.pose.calibration import load_calibration
from v3reg_ros.runtime.device import choose_device


def test_an_override_changes_one_setting_and_keeps_the_presets_others():
    plain, changed = load_config("outdoor"), load_config("Outdoor", {"surface.max_range": "50"})
    assert changed.surface.max_range == 50 and changed.surface.voxel == plain.surface.voxel


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_preset_file_is_read_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_bytes("# mine\r\n\r\npose:\r\n  rematch: 3\r\n".encode(encoding))
    assert load_config(path).pose.rematch == 3 and locate_weights(path, None) is None


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"pose.min_confidence": 2}, "pose.min_confidence"),
        ({"pose.typo": 1}, "pose.typo"),
        ({"surface.min_points": 9999}, "above max_points"),
    ],
)
def test_a_bad_setting_is_named(overrides, cause):
    with pytest.raises(ValueError, match=cause):
        load_config("indoor", overrides)


def test_unknown_names_list_the_choices(tmp_path):
    (tmp_path / "other.json").write_text('{"version": 3}')
    for call, name, cause in [
        (load_config, "garden", "indoor or outdoor"),
        (load_calibration, "garden", "indoor or outdoor"),
        (load_calibration, str(tmp_path / "other.json"), "version 1"),
        (choose_device, "gpu", "auto, cpu"),
        (choose_device, "cuda:99", "choose auto or cpu"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call(name)
