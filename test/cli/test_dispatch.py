import subprocess
import sys
from pathlib import Path

import pytest

from v3reg_ros.cli import COMMANDS, main

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    code = "import sys, v3reg_ros.cli as cli; cli.build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "cv2", "open3d", "rclpy", "scipy", "pydantic"} & set(loaded)


@pytest.mark.parametrize("words", COMMANDS)
def test_every_command_has_help(words, capsys):
    with pytest.raises(SystemExit) as exit:
        main([*words.split(), "--help"])
    assert exit.value.code == 0 and f"v3reg {words}" in capsys.readouterr().out


def test_an_error_is_one_line_and_a_failing_exit(tmp_path, capsys):
    assert main(["export", str(tmp_path / "absent"), "--cloud", str(tmp_path / "map.ply")]) == 1
    assert capsys.readouterr().err == f"v3reg: {tmp_path / 'absent'}: No such file or directory\n"


def test_the_parameter_reference_is_the_commands_output(capsys):
    assert main(["parameters"]) == 0
    assert capsys.readouterr().out in (ROOT / "docs" / "parameters.md").read_text()
