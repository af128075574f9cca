"""The vLLM container of one rank, and the systemd unit that runs it."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from kimi_node import bundle, gpus, paths
from kimi_node.action import Action, Report, from_json, to_json
from kimi_node.commands import AuthorizeKeys
from kimi_node.image import prepare_image
from kimi_node.jobs import UNIT_PREFIX
from kimi_node.system import ask, is_active, read, run, write_atomically
from kimi_node.weights.folder import ModelFolder

# Ranks that are killed sooner can leave GPU memory allocated until a reboot.
STOP_SECONDS = 60


@dataclass
class ModelMount:
    repository: str
    commit: str
    target: str


@dataclass
class Engine(Action):
    """Everything that decides how a rank runs. Performing it becomes `docker run`."""

    image: str  # as the stack names it
    pinned_image: str
    vendor: str
    rdma: bool
    data_folder: str
    models: list[ModelMount]
    cache_key: str
    # What `in_image.py` has to do before each start.
    preparations: list[str]
    env: dict[str, str]
    argv: list[str]
    api_key: str | None = field(default=None, repr=False)

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(to_json(self), sort_keys=True).encode()).hexdigest()

    def perform(self, report: Report) -> None:
        for model in self.models:
            self._folder(model).require_whole()
        # A container that outlived its unit gets its time to stop before it is removed.
        ask("docker", "stop", "-t", str(STOP_SECONDS), paths.ENGINE, timeout=2 * STOP_SECONDS)
        ask("docker", "rm", paths.ENGINE)
        secrets = {"VLLM_API_KEY": self.api_key} if self.api_key else {}
        volumes = prepare_image(
            self.pinned_image, Path(self.data_folder, self.cache_key), self.preparations
        )
        command = self.docker_command(self._devices(), volumes)
        os.execvpe("docker", command, {**os.environ, **secrets})

    def docker_command(self, devices: list[str], volumes: dict[str, Path]) -> list[str]:
        command = ["docker", "run", "--name", paths.ENGINE, "--rm", "--init", "--pull", "never"]
        command += ["--log-driver", "none"]  # the journal has the output already
        command += ["--network", "host", "--ipc", "host", "--ulimit", "memlock=-1"]
        if self.vendor == "nvidia":
            command += ["--gpus", "all"]
        else:
            command += ["--device", "/dev/kfd", "--device", "/dev/dri", "--group-add", "video"]
            command += ["--cap-add", "SYS_PTRACE", "--security-opt", "seccomp=unconfined"]
        command += [f"--device={device}" for device in devices]
        command += [f"--volume={self._folder(m).files}:{m.target}:ro" for m in self.models]
        command += [f"--volume={source}:{target}" for target, source in volumes.items()]
        command += [f"--env={name}={value}" for name, value in self.env.items()]
        command += ["--env=VLLM_API_KEY"] if self.api_key else []
        return [*command, "--entrypoint", "vllm", self.pinned_image, "serve", *self.argv]

    def _folder(self, model: ModelMount) -> ModelFolder:
        return ModelFolder.open(Path(self.data_folder), model.repository, model.commit)

    def _devices(self) -> list[str]:
        # Docker forgets devices that only `--gpus` added when systemd reloads, so they are named.
        patterns = ["/dev/nvidia[0-9]*", "/dev/nvidiactl", "/dev/nvidia-uvm*"]
        patterns += ["/dev/nvidia-caps-imex-channels/channel0"]
        found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
        if not self.rdma:
            return found
        # One RDMA device that libfabric sees and cannot use turns EFA off.
        return found + (gpus.efa_devices() or glob.glob("/dev/infiniband"))


@dataclass
class Installed:
    fingerprint: str
    active: bool
    image: str
    pinned_image: str
    models: list[ModelMount]


def load() -> Engine | None:
    stored = read(paths.ENGINE_REQUEST)
    return from_json(Engine, json.loads(stored)) if stored else None


def installed() -> Installed | None:
    engine = load()
    if engine is None:
        return None
    active = is_active(paths.ENGINE)
    return Installed(engine.fingerprint(), active, engine.image, engine.pinned_image, engine.models)


def unit_text(program: Path, data_folder: str) -> str:
    return f"""\
[Unit]
Description=Kimi K3 rank (kimi-cluster)
Requires=docker.service
Wants=network-online.target
After=docker.service network-online.target nvidia-fabricmanager.service nvidia-imex.service
RequiresMountsFor={data_folder}

[Service]
ExecStart={sys.executable} -I {program} {paths.ENGINE_REQUEST}
ExecStop=-/usr/bin/env docker stop -t {STOP_SECONDS} {paths.ENGINE}
TimeoutStopSec={2 * STOP_SECONDS}
LogRateLimitIntervalSec=0

[Install]
WantedBy=multi-user.target
"""


@dataclass
class StopEngine(Action):
    def describe(self) -> str:
        return f"stop {paths.ENGINE}"

    def perform(self, report: Report) -> None:
        if paths.ENGINE_UNIT.exists():
            run("systemctl", "stop", paths.ENGINE)


@dataclass
class StartEngine(Action):
    engine: Engine

    def describe(self) -> str:
        return f"start {paths.ENGINE}"

    def perform(self, report: Report) -> None:
        write_atomically(paths.ENGINE_REQUEST, json.dumps(to_json(self.engine)).encode(), 0o600)
        unit = unit_text(bundle.install_running(), self.engine.data_folder)
        if read(paths.ENGINE_UNIT) != unit.strip():
            write_atomically(paths.ENGINE_UNIT, unit.encode())
            run("systemctl", "daemon-reload")
        run("systemctl", "enable", "--no-reload", paths.ENGINE)
        run("systemctl", "restart", paths.ENGINE)


@dataclass
class Uninstall(Action):
    """Removes what serves. Weights, kernel caches, the image, the driver and Docker stay."""

    def perform(self, report: Report) -> str | None:
        run("systemctl", "stop", f"{UNIT_PREFIX}weights*", f"{UNIT_PREFIX}share*")
        if paths.ENGINE_UNIT.exists():
            run("systemctl", "disable", "--now", paths.ENGINE)
            paths.ENGINE_UNIT.unlink()
            run("systemctl", "daemon-reload")
            ask("systemctl", "reset-failed", paths.ENGINE)
        paths.ENGINE_REQUEST.unlink(missing_ok=True)
        AuthorizeKeys(os.environ.get("SUDO_USER", "root"), []).perform(report)
        shutil.rmtree(paths.PROGRAMS, ignore_errors=True)
        return read(paths.DATA_POINTER)
