"""Reads the GPUs, their driver and fabric, and the RDMA devices."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from pathlib import Path

from kimi_node.action import Action, NodeError, Report
from kimi_node.system import ask, read

# PCI classes: display controllers, and processing accelerators (AMD Instinct).
_GPU_CLASSES = ("0x03", "0x12")
_GPU_VENDORS = ("0x10de", "0x1002")


def pci_ids(devices: Path = Path("/sys/bus/pci/devices")) -> list[str]:
    """One `vendor:device` for each GPU. Works before any driver is installed."""
    found = []
    for device in sorted(devices.glob("*")):
        vendor, kind = read(device / "vendor"), read(device / "class") or ""
        if vendor in _GPU_VENDORS and kind.startswith(_GPU_CLASSES):
            found.append(f"{vendor}:{read(device / 'device')}".replace("0x", ""))
    return found


def nvidia_driver() -> str | None:
    rows = ask("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader") or ""
    version = re.match(r"\d+(\.\d+)+", rows)
    return version[0] if version else None


def amd_driver() -> str | None:
    """The in-tree module has no version file, and counts as no driver."""
    return read("/sys/module/amdgpu/version") if Path("/dev/kfd").exists() else None


def fabric_states(report: str) -> list[tuple[str, str]]:
    """The (state, status) of each GPU in `nvidia-smi -q`."""
    return re.findall(r"^ +Fabric\n +State +: (.+)\n +Status +: (.+)$", report, re.MULTILINE)


def fabric_is_ready() -> bool:
    """`N/A` is a GPU that sees no NVSwitch, as in a guest whose host runs the fabric."""
    states = fabric_states(ask("nvidia-smi", "-q") or "")
    return bool(states) and set(states) <= {("Completed", "Success"), ("N/A", "N/A")}


def efa_devices() -> list[str]:
    """By driver: B200 also has two mlx5 devices, which manage its NVSwitch."""
    return [
        f"/dev/infiniband/{verbs.name}"
        for verbs in sorted(Path("/sys/class/infiniband_verbs").glob("uverbs*"))
        if (verbs / "device" / "driver").resolve().name == "efa"
    ]


@dataclass
class AwaitGpus(Action):
    vendor: str
    seconds: float = 600

    def describe(self) -> str:
        return "wait until the driver and the GPU fabric are ready"

    def perform(self, report: Report) -> None:
        if self.vendor == "amd":
            ask("modprobe", "amdgpu", timeout=self.seconds)
            if not amd_driver():
                raise NodeError("amdgpu did not load. See `dmesg` and `dkms status`.")
            return
        if not nvidia_driver():
            fix = "See `dmesg` and `dkms status`; Secure Boot blocks an unsigned module."
            raise NodeError(f"nvidia-smi finds no driver. {fix}")
        deadline = time.monotonic() + self.seconds
        while not fabric_is_ready():
            if time.monotonic() > deadline:
                states = sorted(set(fabric_states(ask("nvidia-smi", "-q") or "")))
                fix = "See `journalctl -u nvidia-fabricmanager`; its version must be the driver's."
                raise NodeError(f"the GPU fabric is {states}, not Completed. {fix}")
            time.sleep(1)
