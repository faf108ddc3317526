import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from accelerate.state import AcceleratorState
from networks import CONFIG, SMALL, backbone, needs_gpu, new_backbone, room_pair, small_recipe
from safetensors.torch import load_file

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.training.config import TrainingConfig
from v3reg_ros.training.trainer import CHECKPOINT, WEIGHTS, Trainer, best_validation, rate_factor

SETTINGS = [f"--set={name}={json.dumps(value)}" for name, value in SMALL.items()]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def own_precision():
    """Accelerate keeps the first run's precision for the whole process."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.set_flush_denormal(False)


def trainer(folder, cache, overrides, preset="indoor", cpu=True):
    recipe = small_recipe(overrides, preset)
    load = backbone if cpu and recipe.training.backbone_from is None else new_backbone
    return Trainer(recipe, load(recipe.model.vision), folder, cache, cpu=cpu)


def same(first, second):
    a, b = (load_file(folder / CHECKPOINT) for folder in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize(
    ("cpu", "precision"), [(True, "no"), *(pytest.param(False, it, marks=needs_gpu) for it in ("no", "bf16", "fp16"))]
)
def test_a_short_run_lowers_the_held_aside_loss_and_its_weights_register(tmp_path, cache, cpu, precision):
    settings = {"training.steps": 40, "training.validation_pairs": 8, "training.precision": precision}
    history = trainer(tmp_path, cache, settings, cpu=cpu).run().history
    assert history[-1]["total"] < 0.9 * history[0]["total"]
    assert best_validation(history) is history[-1]
    assert list(tmp_path.glob("events.out.tfevents.*"))
    shape = {name: value for name, value in SMALL.items() if not name.startswith("training")}
    registrar = Registrar.from_preset("indoor", "cpu", tmp_path / WEIGHTS, overrides=shape)
    frame = room_pair().source.frame()
    assert abs(registrar.register(frame, frame).T_target_source[:3, 3]).max() < 0.02


@pytest.mark.parametrize("sage", [{}, {"kpconv": True, "experts": 4}], ids=["v3reg", "with experts"])
def test_every_parameter_gets_a_gradient_within_ten_steps(tmp_path, cache, sage):
    run = trainer(
        tmp_path, cache, {"model.sage": sage, "training.sampling.drop_camera": 0.5, "training.adapter_rate": 1e-3}
    )
    waiting = set(run.parameters)
    assert len(waiting) == len(list(run.network.parameters()))
    for step in range(1, 11):
        if waiting:
            run.run(until=step)
            waiting -= {name for name, p in run.parameters.items() if p.grad is not None and p.grad.any()}
    assert waiting == set()


@pytest.mark.parametrize(
    "overrides",
    [
        {"training.batch": 2},
        {
            "training.backbone_from": 1,
            "training.data.cache": False,
            "training.data.views": 3,
            "training.adapter_rate": 1e-3,
        },
    ],
    ids=["frozen", "fine-tuned"],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, cache, overrides):
    overrides = overrides | {"training.steps": 3, "training.validation_pairs": 1}
    unbroken = trainer(tmp_path / "a", cache, overrides).run()
    assert trainer(tmp_path / "b", cache, overrides).run(until=2).step == 2
    assert not same(tmp_path / "a", tmp_path / "b")
    assert trainer(tmp_path / "b", cache, overrides).run() == unbroken
    assert same(tmp_path / "a", tmp_path / "b")


def test_other_settings_or_other_weights_in_the_folder_are_never_overwritten(tmp_path, cache):
    trainer(tmp_path, cache, {"training.steps": 1}).run()
    with pytest.raises(ValueError, match="training.steps = 1, not 2"):
        trainer(tmp_path, cache, {"training.steps": 2})
    (tmp_path / CHECKPOINT).unlink()
    with pytest.raises(ValueError, match="holds weights but no checkpoint"):
        trainer(tmp_path, cache, {"training.steps": 1})


@pytest.mark.parametrize(("name", "terms"), [("paper", {"fine_circle", "bce"}), ("sage", {"fine_nll", "balance"})])
def test_the_papers_recipes_take_a_step_in_mixed_precision(tmp_path, cache, name, terms):
    small = {"training.steps": 1, "training.batch": 1, "training.validation_pairs": 1, "training.data.views": 3}
    small |= {"surface.min_points": 100, "surface.max_points": 120}
    tuned = {"training.backbone_from": 0} if name == "paper" else {}
    run = trainer(tmp_path, cache, small | tuned, CONFIG / f"{name}.yaml")
    head = run.network.kpconv.fine_head.weight
    before = {key: value.clone() for key, value in run.objective.backbone.state_dict().items()}
    history = run.run().history
    assert history[-1]["step"] == 1
    assert terms | {"coarse_circle"} <= history[-1].keys()
    assert head.any()
    assert head.isfinite().all()
    changed = any(not torch.equal(value, before[key]) for key, value in run.objective.backbone.state_dict().items())
    assert changed == (name == "paper")


@pytest.mark.slow
def test_preparing_clips_in_workers_takes_few_file_descriptors(tmp_path, cache):
    code = "import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    code += "; from v3reg_ros.cli import main; sys.exit(main())"
    train = ["train", "--weights=untrained", "--device=cpu", f"--cache={cache}", *SETTINGS, "-o", tmp_path]
    train += [
        "--set=training.steps=2",
        "--set=training.batch=2",
        "--set=training.workers=2",
        "--set=training.data.cache=false",
    ]
    done = subprocess.run([sys.executable, "-c", code, *train], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_the_rate_warms_up_and_then_falls_as_a_cosine():
    factors = [rate_factor(step, TrainingConfig(steps=1000, warm_up=9)) for step in (0, 9, 500, 1000)]
    assert factors == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


@pytest.mark.slow
def test_two_processes_under_torchrun_equal_one_with_twice_the_batch(tmp_path, cache):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={port}", "--no-python", sys.executable, "-c"]
    launch += ["import sys; from v3reg_ros.cli import main; sys.exit(main())"]
    train = ["train", "--weights=untrained", "--device=cpu", f"--cache={cache}", "--set=training.steps=3", *SETTINGS]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*launch, *train, "-o", tmp_path / "two"], env=loopback, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Weights:") == 1
    assert main([*train, "--set=training.batch=2", "-o", str(tmp_path / "one")]) == 0
    two, one = (load_file(tmp_path / name / CHECKPOINT) for name in ("two", "one"))
    moments = [torch.cat([run[name].flatten() for name in one if name.endswith("exp_avg")]) for run in (two, one)]
    assert (moments[0] - moments[1]).norm() < 0.02 * moments[1].norm()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "training.steps"], "write NAME=VALUE"),
        (["--set", "training.stepz=3"], "training.stepz"),
        (["--set", "training.data.generated={}"], "nothing to train on"),
        (["--set", "training.data.generated={cave: 1}"], "no scene kind 'cave'"),
        (["--set", "training.precision=fp16"], "needs a GPU"),
        (["--minutes", "0"], "positive"),
        (["no-such-folder"], "is not a folder"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, capsys, arguments, words):
    common = ["train", "-o", str(tmp_path / "run"), "--weights=untrained", "--device=cpu", *SETTINGS]
    assert main([*common, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "run").exists()


def test_the_trainer_imports_neither_open3d_nor_ros():
    code = "import sys, v3reg_ros.training.trainer; print({'open3d', 'rclpy', 'rosbags'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
