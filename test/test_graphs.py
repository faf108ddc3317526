"""The GPU's path: on a GPU where there is one, and everywhere by the same rules on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import tape
import torch
from far_device import FAR, far_device, move_weights
from networks import CONFIG, SMALL, needs_gpu, scrambled
from walks import assert_near, elsewhere, registrar, scan, view

from v3reg_ros import Frame, Reason, Registrar
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.graphs import Graphs, cuda_recorder, graphed, graphed_to_host, running
from v3reg_ros.pose.search import rehearse

SMALL_NETWORK = {name: value for name, value in SMALL.items() if not name.startswith("training")}


@pytest.fixture(params=["tape", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def new_registrar(device, preset="indoor", overrides=None, **options):
    options["overrides"] = {"cuda_graphs": True} | (overrides or {})
    return tape.taped(preset, **options) if device == "tape" else Registrar.from_preset(preset, device, **options)


shared_registrar = cache(new_registrar)


def new_graphs(device):
    return (
        Graphs(torch.device("cpu"), lambda _: tape.record)
        if device == "tape"
        else Graphs(torch.device(device), cuda_recorder)
    )


def assert_same(found, expected, metres=0.01):
    assert found.reason is expected.reason
    assert found.confidence == pytest.approx(expected.confidence, abs=0.05)
    assert found.overlap == pytest.approx(expected.overlap, abs=0.03)
    assert_near(found.T_target_source, expected.T_target_source, metres, degrees=0.3)


@dataclass(frozen=True)
class Scaled:
    values: torch.Tensor
    scale: float


@graphed
def combine(first, second, power):
    return Scaled((first.values * first.scale - second.values) ** power, second.scale)


def test_one_graph_serves_new_tensors_and_floats_and_keeps_earlier_results(device):
    graphs, a, b = new_graphs(device), Scaled(torch.arange(3.0), 2.0), Scaled(torch.ones(3), 5.0)
    calls = [(a, b, 2), (b, a, 2), (a, a, 2), (replace(a, scale=-1.0), b, 2)]
    with running(graphs):
        results = [combine(*call) for call in calls]
    assert len(graphs) == 1
    for call, result in zip(calls, results, strict=True):
        assert result.values.tolist() == combine(*call).values.tolist() and result.scale == call[1].scale


def test_other_shapes_and_settings_get_graphs_of_their_own_up_to_a_limit(device):
    graphs = new_graphs(device)
    with running(graphs):
        for length in range(1, 80):
            ones = Scaled(torch.ones(length), 3.0)
            assert [combine(ones, ones, power).values.sum().item() for power in (1, 2)] == [2 * length, 4 * length]
    assert 2 <= len(graphs) <= 130


def test_a_stage_that_reads_a_value_fails_and_the_next_one_works():
    with running(new_graphs("tape")):
        with pytest.raises(AssertionError, match="cannot be recorded"):
            graphed(lambda values: values * float(values.sum()))(torch.ones(3))
        assert graphed_to_host(lambda values: {"sum": values.sum()})(torch.ones(3)) == {"sum": 3}


@pytest.mark.parametrize(
    ("preset", "render", "metres"),
    [("indoor", view, 0.01), pytest.param("outdoor", scan, 0.03, marks=pytest.mark.slow)],
)
def test_replayed_graphs_give_the_cpus_verdicts(device, preset, render, metres):
    tested, plain = shared_registrar(device, preset), registrar(preset)
    for source, target in ((render(4), render(0)), (render(1), render(6))):
        found, expected = (it.register(source.frame(), target.frame()) for it in (tested, plain))
        assert found.accepted
        assert_same(found, expected, metres)
        assert found.correspondences.inliers.sum() == pytest.approx(expected.correspondences.inliers.sum(), rel=0.05)
    prior = invert(render(2).T_world_sensor) @ render(3).T_world_sensor
    assert_same(*(it.track(render(3).frame(), render(2).frame(), prior) for it in (tested, plain)), metres)


def test_after_the_warm_up_nothing_more_is_recorded(device):
    tested = new_registrar(device)
    tested.warm_up(view(20).frame())
    recorded, key = len(tested.graphs), tested.encode(view(0).frame())
    frames = [view(2).frame(), view(9).frame(), elsewhere("hall").frame(), elsewhere("tabletop").frame()]
    assert [tested.register(frame, key, np.eye(4)).accepted for frame in frames] == [True, True, False, False]
    assert tested.track(view(0).frame(), key, np.eye(4)).accepted
    assert len(tested.graphs) == recorded


@pytest.mark.parametrize("origin", [np.zeros(3), None])
def test_clouds_without_a_camera_give_the_cpus_pose(device, origin):
    frames = [Frame.from_points(view(step).frame().points, origin) for step in (2, 0)]
    found, expected = (it.register(*frames) for it in (shared_registrar(device, "indoor"), registrar()))
    assert_near(found.T_target_source, expected.T_target_source, 0.01, 0.3)


@pytest.mark.parametrize("count", [0, 40, 300])
def test_padding_never_shows_in_the_result_of_a_tiny_frame(device, count):
    tested, frame = shared_registrar(device, "indoor"), view(0).frame()
    tiny = replace(frame, points=np.random.default_rng(0).permutation(frame.points)[:count])
    for result in (tested.register(tiny, tiny), tested.register(tiny, view(30).frame())):
        matches = result.correspondences
        assert np.isfinite(result.covariance).all() and (result.reason is Reason.TOO_FEW_POINTS) == (count == 0)
        assert np.abs([matches.source, matches.target]).max(initial=0) < 10 and (matches.scores > 0).all()
    assert not result.accepted and len(tested.encode(tiny).points) <= count


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper.yaml", "sage.yaml"])
def test_padding_changes_no_match_of_the_papers_networks(device, preset):
    options = {"weights": "untrained", "overrides": SMALL_NETWORK}
    tested, plain = (new_registrar(it, CONFIG / preset, **options) for it in (device, "cpu"))
    scrambled(plain.network, 0.01)
    tested.network.load_state_dict(plain.network.state_dict())
    found, expected = (it.register(view(1).frame(), view(0).frame()).correspondences for it in (tested, plain))
    best = {tuple(row) for row in np.c_[found.source, found.target][:200].round(3)}
    assert sum(tuple(row) in best for row in np.c_[expected.source, expected.target][:100].round(3)) > 85


def test_threads_share_the_graphs_also_while_they_are_recorded(device):
    tested, frames = new_registrar(device), [view(step).frame() for step in (0, 1, 3, 5)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda frame: tested.register(frame, frames[0]), frames[1:]))
    for frame, result in zip(frames[1:], found, strict=True):
        assert_same(result, registrar().register(frame, frames[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "render", "recorded"), [("indoor", view, True), ("indoor", view, False), ("outdoor", scan, False)]
)
def test_no_operation_mixes_the_hosts_tensors_with_the_devices(monkeypatch, preset, render, recorded):
    source, target = render(2).frame(), render(0).frame()
    expected, tested = registrar(preset).register(source, target), new_registrar("cpu", preset)
    # The stand-in device has no autocast, and exists on this thread alone.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr("v3reg_ros.registrar.beside", lambda work, _: SimpleNamespace(result=work))
    move_weights(tested.network), move_weights(tested.backbone)
    with far_device():
        with pytest.raises(AssertionError, match="mixes two devices"):
            torch.ones(2) + torch.ones(2, device=FAR)
        tested.device, tested.graphs = FAR, Graphs(FAR, (lambda _: tape.rerun) if recorded else None)
        key = tested.encode(target)
        found = tested.register(source, key, np.eye(4))
        assert tested.track(source, key, found.T_target_source).accepted
        with tested.running():
            rehearse(tested.match(key, key), tested.config.pose)
    assert_same(found, expected, 0.03)


@needs_gpu
def test_a_gpu_without_graphs_gives_the_same_pose():
    tested, frames = new_registrar("cuda", overrides={"cuda_graphs": False}), (view(2).frame(), view(0).frame())
    assert_same(tested.register(*frames), registrar().register(*frames))
    assert len(tested.graphs) == 0


@needs_gpu
def test_a_gpu_that_ran_out_of_memory_works_again():
    tested, frames = new_registrar("cuda"), (view(2).frame(), view(0).frame())
    for spare in (20e6, 100e6, 150e6):
        tested.graphs.clear()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + spare) / torch.cuda.mem_get_info()[1]
        )
        try:
            with pytest.raises(torch.cuda.OutOfMemoryError):
                tested.register(*frames)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert tested.register(*frames).accepted
