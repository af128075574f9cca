"""Installs the named groups of programs from conda-forge under .venv, unless they are there."""

import asyncio
import shutil
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError

ENVIRONMENT = Path(sys.prefix)
# Group: (packages, the programs that are linked into .venv/bin).
GROUPS = {
    "pulumi": (["pulumi-core =3.125", "pulumi-sdk-python =3.125"], "pulumi*"),
    "tofu": (
        ["opentofu =1.11", "terraform-provider-aws =6.46", "terraform-provider-oci =8.3"],
        "tofu",
    ),
    "minio": (["minio-server"], "minio"),
    "s5cmd": (["s5cmd =2.3"], "s5cmd"),
    "rclone": (["rclone"], "rclone"),
}


async def add(group: str) -> None:
    packages, programs = GROUPS[group]
    prefix = ENVIRONMENT / "tools" / group
    if (prefix / "installed").exists() or (group == "pulumi" and shutil.which("pulumi")):
        return
    print(f"Installing from conda-forge, in .venv: {', '.join(packages)}", file=sys.stderr)
    try:
        records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    except SolverError:
        print(f"conda-forge has no {group} for this machine. Install it yourself.", file=sys.stderr)
        return
    await install(records, prefix, show_progress=False)
    for program in (prefix / "bin").glob(programs):
        (ENVIRONMENT / "bin" / program.name).unlink(missing_ok=True)
        (ENVIRONMENT / "bin" / program.name).symlink_to(program)
    (prefix / "installed").touch()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        asyncio.run(add(name))
