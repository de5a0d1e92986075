"""`sar-detect shortcut`, which the installers call."""

from __future__ import annotations

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_data_path, user_desktop_path

from sar_detect.errors import SarError
from sar_detect.files import write_atomically

_NAME, _PROGRAM, _ABOUT = "sar-detect", "sar-detect-app", "Find lost people in drone photos and video"
_PACKAGE = Path(__file__).parents[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--remove", action="store_true", help="take the shortcuts away")


def main(args: argparse.Namespace) -> int:
    for path in _places():
        if not args.remove:
            path.parent.mkdir(parents=True, exist_ok=True)
            {".lnk": _write_link, ".command": _write_script, ".desktop": _write_entry}[path.suffix](path)
            print(f"Made {path}")
        elif path.exists():
            path.unlink()
            print(f"Removed {path}")
    return 0


def _places() -> list[Path]:
    """The system is asked where the desktop is, since OneDrive moves it and Linux translates its name."""
    if sys.platform == "win32":
        from win32com.shell import shell, shellcon

        kinds = (shellcon.CSIDL_DESKTOPDIRECTORY, shellcon.CSIDL_PROGRAMS)
        return [Path(shell.SHGetFolderPath(0, kind, None, 0), f"{_NAME}.lnk") for kind in kinds]
    desktop = user_desktop_path()
    if sys.platform == "darwin":
        return [desktop / f"{_NAME}.command"]
    has_desktop = desktop.is_dir() and desktop != Path.home()
    return [
        folder / f"{_NAME}.desktop" for folder in [desktop] * has_desktop + [user_data_path("applications")]
    ]


def _program() -> Path:
    """The one that was installed with this command, whatever else is on PATH."""
    program = Path(sys.argv[0]).absolute().with_name(_PROGRAM + ".exe" * (sys.platform == "win32"))
    if not program.is_file():
        raise SarError(f"there is no {program}; install sar-detect again")
    return program


def _write_link(path: Path) -> None:
    """Windows' scripting object for shortcuts would lose letters that are not of the system's language."""
    import pythoncom
    from win32com.shell import shell

    link = pythoncom.CoCreateInstance(
        shell.CLSID_ShellLink, None, pythoncom.CLSCTX_INPROC_SERVER, shell.IID_IShellLink
    )
    link.SetPath(str(_program()))
    link.SetWorkingDirectory(str(Path.home()))
    link.SetDescription(_ABOUT)
    link.SetIconLocation(str(_PACKAGE / "cli" / "icon.ico"), 0)
    try:
        link.QueryInterface(pythoncom.IID_IPersistFile).Save(str(path), True)
    except pythoncom.com_error as error:
        raise SarError(f"cannot write {path} ({error.strerror})") from None


def _write_script(path: Path) -> None:
    _write_executable(path, "#!/bin/sh", f"exec {shlex.quote(str(_program()))}")


def _write_entry(path: Path) -> None:
    """By the Desktop Entry Specification, a command is escaped once as an argument and again as a value."""
    command = ("sh", "-c", 'exec "$0"', str(_program()))  # the first word may hold no = or %
    words = (re.sub(r'["`$\\]', r"\\\g<0>", word).replace("%", "%%") for word in command)
    values = {
        "Type": "Application",
        "Name": _NAME,
        "Comment": _ABOUT,
        "Exec": " ".join(f'"{word}"' for word in words),
        "Icon": str(_PACKAGE / "review" / "page" / "icon.svg"),
        "Categories": "Graphics;",
    }
    lines = (f"{key}={value}".replace("\\", "\\\\") for key, value in values.items())
    _write_executable(path, "[Desktop Entry]", *lines)
    if shutil.which("gio"):  # or GNOME would ask for "Allow Launching"
        subprocess.run(["gio", "set", path, "metadata::trusted", "true"], capture_output=True)


def _write_executable(path: Path, *lines: str) -> None:
    write_atomically(path, "\n".join([*lines, ""]).encode(errors="surrogateescape"))
    path.chmod(0o755)
