import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from recordings import room, write_3dmatch

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.evaluation.methods import V3Reg
from v3reg_ros.pose.calibration import load_calibration

LISTED = ["evaluate", "pairs", "room", "--list", "pairs.csv", "-o", "out"]


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_3dmatch(tmp_path / "room", room()[:3])
    Path("pairs.csv").write_text("source,target,band\n1,0,<near>\n2,1,<near>\n9,0,<near>\n")


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def resumed(method):
    return [pair["methods"][method]["resumed"] for pair in results()["pairs"] if pair["methods"]]


def test_a_run_beside_a_peer_gives_tables_json_and_a_report(capsys):
    assert main([*LISTED, "--against", "sift", "--matches", "--worst", "1"]) == 0
    printed, ours = capsys.readouterr(), results()["summary"]["v3reg"]
    assert "100.0% 2/2" in printed.out
    assert "1 of 3 pairs could not be loaded" in printed.err
    assert list(results()["summary"]) == ["v3reg", "sift"]
    assert ours["recall"]["rmse"]["bands"]["<near>"]["count"] == 2
    assert ours["matches"]["250"]["inlier_ratio"] > 0.05
    assert results()["registrar"]["model"]["matching"]["max_matches"] == 5000
    page = Path("out/report.html").read_text()
    assert page.count("data:image/jpeg") == 3
    assert "<near>" not in page


def test_a_changed_setting_reruns_v3reg_and_keeps_the_peers_answers():
    for confidence, expected in (("0.9", False), ("0.9", True), ("0.5", False)):
        assert main([*LISTED, "--against", "sift", "--worst", "0", "--set", f"pose.min_confidence={confidence}"]) == 0
        assert resumed("v3reg") == [expected] * 2
    assert resumed("sift") == [True] * 2


def test_an_edited_calibration_or_other_weights_are_another_method():
    load_calibration("indoor").save(Path("own.safetensors"))
    registrar = Registrar.from_preset("indoor", overrides={"pose.calibration": "own.safetensors"})
    first = V3Reg(registrar).identity
    load_calibration("indoor").without_odds().save(Path("own.safetensors"))
    assert V3Reg(Registrar.from_preset("indoor", overrides={"pose.calibration": "own.safetensors"})).identity != first
    assert V3Reg(registrar).identity == first
    next(registrar.network.parameters()).data += 1
    assert V3Reg(registrar).identity != first


def test_without_a_list_one_is_drawn_and_saved():
    write_3dmatch(Path("walk"), room())
    assert (
        main(["evaluate", "pairs", "walk", "--per-band", "1", "--peers-only", "--against", "sift", "--worst", "0"]) == 0
    )
    drawn = Path("walk-pairs/drawn-walk.csv").read_text().splitlines()[1:]
    assert [line.split(",")[0] for line in drawn] == [pair["source"] for pair in results("walk-pairs")["pairs"]] != []


@pytest.mark.slow
def test_torchrun_shares_the_pairs_among_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    Path("entry.py").write_text("from v3reg_ros.cli import main\nraise SystemExit(main())\n")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *torchrun, "entry.py", *LISTED, "--peers-only", "--against", "sift", "--worst", "0"]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert [pair["source"] for pair in results()["pairs"]] == ["1", "2", "9"]
    assert results()["summary"]["sift"]["recall"]["rmse"]["overall"]["total"] == 2
    assert [len(path.read_text().strip().splitlines()) for path in Path("out/journal").iterdir()] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("room --list pairs.csv -o room", "holds other files"),
        ("room room --list pairs.csv", "1 lists for 2 folders"),
        ("room --list pairs.csv --scans cropped", "for LiDAR scans"),
        ("room --list pairs.csv --bands far", "choose among <near>"),
        ("room --views 3", "--views goes with --protocol 3dmatch"),
        ("room --protocol 3dlomatch", "no <scene>/gt.log"),
        ("room --protocol kitti", "none of the test sequences"),
        ("room --list other.csv --peers-only --against sift", "no pair could be evaluated"),
    ],
)
def test_bad_input_gives_one_line(arguments, cause, capsys):
    Path("other.csv").write_text("source,target\nx,y\n")
    assert main(["evaluate", "pairs", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
