"""Where our files live on a node."""

from __future__ import annotations

import hashlib
import pkgutil
from pathlib import Path

PROGRAMS = Path("/opt/kimi-cluster")
STATE = Path("/var/lib/kimi-cluster")
# Job requests hold secrets, so they stay in memory.
JOBS = Path("/run/kimi-cluster")
ENGINE_REQUEST = STATE / "engine.json"
# Names the folder that holds weights and kernel caches.
DATA_POINTER = STATE / "data-folder"
ENGINE = "kimi-engine"
ENGINE_UNIT = Path(f"/etc/systemd/system/{ENGINE}.service")


def packaged(name: str) -> bytes:
    return pkgutil.get_data("kimi_node", name) or b""


def tools() -> Path:
    """The transfer tools' own environment, named by their pinned versions."""
    return PROGRAMS / f"tools-{hashlib.sha256(packaged('tools.txt')).hexdigest()[:12]}"
