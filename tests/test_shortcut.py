"""Shortcuts on Linux, and the file for macOS. .ci/windows tests those of Windows."""

import shutil
import subprocess
import sys

import pytest

from sar_detect.cli.main import sar_detect
from tests.video import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the desktop is moved by Linux's means")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With a translated desktop, and a program that notes its start, under a name that needs every escape."""
    home = tmp_path / 'Zoë\'s $HOME (100%f) "a=b" `c` \\d'
    for folder in "bin", "Рабочий стол", ".config":
        (home / folder).mkdir(parents=True)
    (home / ".config/user-dirs.dirs").write_text('XDG_DESKTOP_DIR="$HOME/Рабочий стол"\n', "utf-8")
    (home / "bin/sar-detect-app").write_text('#!/bin/sh\ntouch "$0.started"\n')
    (home / "bin/sar-detect-app").chmod(0o755)
    for name in "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_DESKTOP_DIR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "argv", [str(home / "bin/sar-detect")])
    return home


def test_shortcuts_are_made_once_and_removed(home):
    assert sar_detect(["shortcut"]) == sar_detect(["shortcut"]) == 0
    folders = {path.parent for path in home.rglob("sar-detect.desktop")}
    assert folders == {home / "Рабочий стол", home / ".local/share/applications"}
    assert sar_detect(["shortcut", "--remove"]) == sar_detect(["shortcut", "--remove"]) == 0
    assert not list(home.rglob("*.desktop"))


@pytest.mark.skipif(not shutil.which("gio"), reason="needs GNOME's launcher, gio")
def test_the_desktop_starts_the_program(home):
    assert sar_detect(["shortcut"]) == 0
    subprocess.run(["gio", "launch", home / "Рабочий стол/sar-detect.desktop"], check=True)
    wait_for((home / "bin/sar-detect-app.started").exists)


def test_the_script_for_macos_starts_the_program(home, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert sar_detect(["shortcut"]) == 0
    subprocess.run(next(home.rglob("sar-detect.command")), check=True)
    assert (home / "bin/sar-detect-app.started").exists()


def test_no_shortcut_leads_nowhere(home, capsys):
    (home / "bin/sar-detect-app").unlink()
    assert sar_detect(["shortcut"]) == 1
    assert "install sar-detect again" in capsys.readouterr().err and not list(home.rglob("*.desktop"))
