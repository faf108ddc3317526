import pytest
import torch
from networks import new_backbone, room_pair, scrambled, small_recipe
from safetensors.torch import save_file

from v3reg_ros import Registrar
from v3reg_ros.model.network import V3Reg
from v3reg_ros.model.weights import load_weights, save_weights


def network(overrides=None):
    return V3Reg(small_recipe(overrides).model, 384)


def same(first, second):
    return all(torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items())


@pytest.fixture
def path(tmp_path):
    save_weights(scrambled(network()), tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


def test_weights_come_back_under_other_run_time_settings(path):
    loaded = network({"model.matching.max_matches": 77, "model.vision.tokens": 432})
    load_weights(loaded, path)
    assert same(loaded, scrambled(network()))


@pytest.mark.parametrize(
    ("name", "value"),
    [("model.width", 192), ("model.vision.backbone", "vit_small_patch16_dinov3.lvd1689m"), ("model.vision.layer", 2)],
)
def test_a_mismatch_names_the_setting(path, name, value):
    with pytest.raises(ValueError, match=f"{name} = .*, but it is set to {value}"):
        load_weights(network({name: value}), path)


def test_a_registrar_takes_its_shape_from_the_weights_and_adds_their_adapter(path):
    loaded, vision = (
        Registrar.from_preset("indoor", "cpu", path, overrides={"model.vision.tokens": 48}),
        small_recipe().model.vision,
    )
    assert same(loaded.network, scrambled(network()))
    image, stock = room_pair().source.color, new_backbone(vision)
    before, after = stock.tokens(image), stock.adapt(loaded.network.adapter).tokens(image)
    tokens = loaded.backbone.tokens(image)
    assert (tokens * after).sum(-1).mean() > 0.97 > 0.8 > (tokens * before).sum(-1).mean()


def with_a_flipped_bit(path):
    data = bytearray(path.read_bytes())
    data[-4000] ^= 1
    path.write_bytes(data)


def with_nan(path):
    broken = network()
    broken.matcher.fine.dustbin.data.fill_(torch.nan)
    save_weights(broken, path)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: torch.save(network().state_dict(), path), "not a safetensors file"),
        (lambda path: save_file({"a": torch.ones(1)}, path, {"format": "v3reg-weights 99"}), "v3reg-weights 99"),
        (lambda path: path.unlink(), "no file"),
        (with_a_flipped_bit, "damaged"),
        (with_nan, "not finite"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(path, damage, words):
    damage(path)
    untouched = network()
    with pytest.raises(ValueError, match=words):
        load_weights(untouched, path)
    assert same(untouched, network())


def test_a_fine_tuned_backbone_travels_with_the_weights(path):
    vision = small_recipe().model.vision
    tuned, stock = scrambled(new_backbone(vision)), new_backbone(vision)
    save_weights(network(), path, tuned)
    with pytest.raises(ValueError, match="fine-tuned backbone"):
        load_weights(network(), path)
    load_weights(network(), path, stock)
    assert same(stock, tuned)
