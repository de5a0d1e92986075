"""What is shipped, and how little a command loads before it starts. CI runs each command from the wheel."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sar_detect.cli import main

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_few_weights(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    with zipfile.ZipFile(next(builder.build(directory=str(tmp_path), versions=["standard"]))) as wheel:
        sizes = {file.filename: file.file_size for file in wheel.infolist()}
    source = ROOT / "src"
    files = {path for path in (source / "sar_detect").rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert {path.relative_to(source).as_posix() for path in files} <= set(sizes)
    assert 0 < sum(size for name, size in sizes.items() if name.endswith(".onnx")) < 50e6


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["review", "--help"]])
def test_help_loads_no_heavy_library(arguments):
    program = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); "
    program += f"from sar_detect.cli.main import sar_detect; sar_detect({arguments})"
    words = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "usage:" in words and not {"numpy", "cv2", "PIL", "torch", "openvino", "flask"} & set(words)


@pytest.mark.parametrize(
    ("program", "arguments"),
    [(main.sar_detect, [name]) for name in main.DETECT_COMMANDS]
    + [(main.sar_train, [name]) for name in main.TRAIN_COMMANDS]
    + [(main.sar_bench, [])],
)
def test_every_command_has_help(program, arguments, capsys):
    with pytest.raises(SystemExit, match="0"):
        program([*arguments, "--help"])
    assert "usage: sar-" in capsys.readouterr().out
