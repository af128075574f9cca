"""A stand-in for nvidia-smi. It works only once the installed driver has been loaded by a boot."""

import subprocess
import sys
from pathlib import Path

NOTES = Path("/usr/share/stand-in")
LOADED = Path("/run/stand-in-driver")


def fabric_is_trained(name: str, link: str) -> bool:
    if link == "nvl":
        return True
    manager = subprocess.run(["systemctl", "is-active", "--quiet", "nvidia-fabricmanager"])
    return manager.returncode == 0 and (name == "H200" or (NOTES / "nvlsm").exists())


def main() -> None:
    if not LOADED.exists():
        sys.exit("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    if LOADED.read_text() != (NOTES / "driver").read_text():
        sys.exit("Failed to initialize NVML: Driver/library version mismatch")
    name, count, link = (NOTES / "gpu").read_text().split()
    if sys.argv[1:] == ["-q"]:
        trained = fabric_is_trained(name, link)
        state, status = ("Completed", "Success") if trained else ("In Progress", "N/A")
        row = f"GPU (stand-in)\n    Fabric\n        State   : {state}\n        Status  : {status}"
    elif sys.argv[1:] == ["--query-gpu=driver_version", "--format=csv,noheader"]:
        row = LOADED.read_text()
    else:
        row = f"NVIDIA {name} (a stand-in of the kimi-cluster lab)"
    print("\n".join([row] * int(count)))


if __name__ == "__main__":
    main()
