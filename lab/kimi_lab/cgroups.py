"""Every process of a lab lives in a cgroup of ours, which is the only sure way to end it."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def _folders(name: str) -> list[Path]:
    """A hybrid machine has two hierarchies that systemd-nspawn looks at."""
    unified = (_ROOT / "cgroup.procs").exists()
    roots = [_ROOT] if unified else [_ROOT / "unified", _ROOT / "systemd"]
    return [root / "kimi-lab" / name for root in roots if (root / "cgroup.procs").exists()]


def inside(name: str, argv: Sequence[str | Path]) -> list[str]:
    """The command, made to join the cgroup first."""
    command = list(map(str, argv))
    for folder in _folders(name):
        folder.mkdir(parents=True, exist_ok=True)
        command = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', f"{folder}/cgroup.procs", *command]
    return command


def start_detached(name: str, argv: Sequence[str | Path], log: Path) -> None:
    """The process outlives ours, and gets none of our environment."""
    with log.open("ab") as output:
        subprocess.run(
            ["setsid", "--fork", *inside(name, argv)],
            env={"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=True,
        )


def remove(name: str) -> None:
    """Kills the cgroup's processes and deletes it."""
    deadline = time.monotonic() + 60
    while folders := [folder for folder in _folders(name) if folder.exists()]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"processes in {folders[0]} do not end")
        for top in folders:
            for folder, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    for process in Path(folder, "cgroup.procs").read_text().split():
                        if int(process):  # 0 is one that we cannot see
                            os.kill(int(process), signal.SIGKILL)
                    os.rmdir(folder)
        time.sleep(0.02)
