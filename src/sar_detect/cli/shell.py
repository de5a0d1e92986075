"""Commands that are printed for the user to type."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
from pathlib import Path

_NAME = "sar-detect"


def program() -> str:
    """Its bare name, unless that would not start this copy, as after `make demo`."""
    own, found = shutil.which(_NAME, path=sysconfig.get_path("scripts")), shutil.which(_NAME)
    if own is None or (found and Path(found).samefile(own)):
        return _NAME
    # PowerShell takes a quoted name for text, and the part below this folder seldom needs quotes.
    path = Path(own).relative_to(Path.cwd()) if Path.cwd() in Path(own).parent.parents else Path(own)
    return quoted(path) if " " in str(path) or os.name != "nt" else str(path)


def quoted(path: Path) -> str:
    """As it must be typed in this system's shell."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
