"""This package as one executable zip file, which is how it reaches a node."""

from __future__ import annotations

import hashlib
import io
import sys
import zipfile
from functools import cache
from pathlib import Path

from kimi_node import paths
from kimi_node.system import write_atomically


@cache
def build() -> bytes:
    """The same sources always give the same bytes."""
    package = Path(__file__).parent
    files = {"__main__.py": (package / "start.py").read_bytes()}
    for path in sorted([*package.rglob("*.py"), package / "tools.txt"]):
        files[path.relative_to(package.parent).as_posix()] = path.read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def install_running() -> Path:
    """Keeps the running bundle on the node, for units that outlive the connection."""
    content = Path(sys.argv[0]).read_bytes()
    kept = paths.PROGRAMS / f"node-{hashlib.sha256(content).hexdigest()[:12]}.pyz"
    if not kept.exists():
        write_atomically(kept, content)
    return kept
