from contextlib import nullcontext

import numpy as np
import pytest
import torch
from far_device import FAR, copies, far_device, move_weights
from networks import needs_gpu
from walks import assert_near, registrar, scan, view

from v3reg_ros import Registrar

WHOLE_NETWORK = {"model.fusion.first_pose": True, "model.matching.local_poses": 12}
CASES = [("indoor", view, {}), ("indoor", view, WHOLE_NETWORK), ("outdoor", scan, {})]


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "render", "overrides"), CASES)
def test_no_operation_mixes_the_hosts_tensors_with_the_devices(monkeypatch, preset, render, overrides):
    source, target = render(2).frame(), render(0).frame()
    expected = registrar(preset).register(source, target)
    # The stand-in device has neither oneDNN nor autocast, and exists on this thread alone.
    monkeypatch.setattr("v3reg_ros.model.backbone.quickest_dtype", lambda _: torch.float32)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    tested = Registrar.from_preset(preset, "cpu", overrides=overrides)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    move_weights(tested.network), move_weights(tested.backbone)
    with far_device():
        with pytest.raises(AssertionError, match="mixes two devices"):
            torch.ones(2) + torch.ones(2, device=FAR)
        tested.device = FAR
        key = tested.encode(target)
        copies.clear()
        found = tested.register(source, key, np.eye(4))
        assert copies == ["up", "up", "down"], "the geometry, the image, and all that the network says"
        assert tested.track(source, key, found.T_target_source).accepted
    assert found.accepted
    assert_near(found.T_target_source, expected.T_target_source, 0.05, 0.5)


@needs_gpu
@pytest.mark.parametrize(("preset", "render", "overrides"), CASES)
def test_a_gpu_gives_the_cpus_pose_also_where_tf32_is_allowed(monkeypatch, preset, render, overrides):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    frames = render(2).frame(), render(0).frame()
    found = Registrar.from_preset(preset, "cuda", overrides=overrides).register(*frames)
    assert found.accepted
    assert_near(found.T_target_source, registrar(preset).register(*frames).T_target_source, 0.05, 0.5)


@needs_gpu
def test_a_gpu_that_ran_out_of_memory_works_again():
    tested, frames = Registrar.from_preset("indoor", "cuda"), (view(2).frame(), view(0).frame())
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            [tested.encode(frames[0]) for _ in range(50)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert tested.register(*frames).accepted
