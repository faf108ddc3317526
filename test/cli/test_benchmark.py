import json

import pytest

from v3reg_ros.cli import main


@pytest.mark.slow
def test_the_built_in_input_is_timed_beside_a_peer(tmp_path, capsys):
    assert (
        main(
            ["benchmark", "--pairs", "1", "--device", "cpu", "--against", "open3d", "--json", str(tmp_path / "a.json")]
        )
        == 0
    )
    figures = json.loads((tmp_path / "a.json").read_text())
    rows = {(row["work"], row["method"]): row for row in figures["timings"]}
    assert rows.keys() == {("register, 10x input", "v3reg"), ("register, both frames new", "v3reg")} | {
        (w, m) for w in ("register", "track") for m in ("v3reg", "open3d")
    }
    assert "backbone" in rows["register", "v3reg"]["seconds"] and "backbone" not in rows["track", "v3reg"]["seconds"]
    assert figures["operations"] > 1e9 and "Floor" in capsys.readouterr().out


def test_a_list_needs_its_folder(capsys):
    assert main(["benchmark", "--list", "pairs.csv"]) == 1 and "give its folder" in capsys.readouterr().err
