"""A stand-in for nvidia-container-runtime-hook: tells the container what nvidia-smi sees."""

import json
import subprocess
import sys
from pathlib import Path


def main() -> None:
    bundle = Path(json.load(sys.stdin)["bundle"])
    root = bundle / json.loads((bundle / "config.json").read_text())["root"]["path"]
    gpus = subprocess.run(["/usr/bin/nvidia-smi", "-q"], capture_output=True, text=True)
    if gpus.returncode:
        sys.exit("nvidia-container-cli: initialization error: nvml error: driver not loaded")
    (root / "stand-in-gpus").write_text(gpus.stdout)


if __name__ == "__main__":
    main()
