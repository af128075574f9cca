"""One SSH connection to a node, over which actions are performed as root."""

import json
import logging
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import paramiko

from kimi_bootstrap.host_keys import HostKeys
from kimi_bootstrap.target import Target
from kimi_node import bundle
from kimi_node.action import Action, NodeError, Report, to_json
from kimi_planner.findings import Failed

# A working node says something every two seconds.
SILENCE_SECONDS = 60
_NETWORK_ERRORS = (OSError, EOFError, paramiko.SSHException)
# Paramiko would print a traceback for each failed attempt.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Unreachable(Failed):
    """Worth trying again."""


class _Verify(paramiko.MissingHostKeyPolicy):
    """The client is given no keys of its own, so every key comes here."""

    def __init__(self, keys: HostKeys) -> None:
        self._keys = keys

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        self._keys.verify(key)


def _unwanted_key_types(known: list[str]) -> list[str]:
    """A host has keys of several types. It must show one of a type that we can check."""
    types = {key.split()[0] for key in known}
    types |= {"rsa-sha2-256", "rsa-sha2-512"} if "ssh-rsa" in types else set()
    usable = ["ssh-ed25519", "rsa-sha2-256", "rsa-sha2-512"]
    usable += [f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)]
    unwanted = [name for name in usable if name not in types] if types & set(usable) else []
    return unwanted + [f"{name}-cert-v01@openssh.com" for name in usable]


def _dial(target: Target, cleanup: ExitStack) -> paramiko.Transport:
    sock: Any = None
    proxy_errors = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    client = cleanup.enter_context(paramiko.SSHClient())
    client.set_missing_host_key_policy(_Verify(target.host_keys))
    try:
        if target.jump:
            hop = _dial(target.jump, cleanup)
            sock = hop.open_channel("direct-tcpip", (target.host, target.port), ("", 0), timeout=30)
        elif target.proxy_command:
            # Paramiko's own ProxyCommand hangs when the command exits, and hides why it did.
            sock, theirs = socket.socketpair()
            with theirs:
                proxy = subprocess.Popen(
                    target.proxy_command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=proxy_errors,
                )
            for undo in (proxy.wait, proxy.kill, sock.close):
                cleanup.callback(undo)
        else:
            sock = cleanup.enter_context(socket.create_connection((target.host, target.port), 20))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect(
            target.host,
            target.port,
            target.user,
            pkey=target.private_key,
            key_filename=target.key_files,  # type: ignore[arg-type]
            look_for_keys=False,
            sock=sock,
            banner_timeout=60,
            disabled_algorithms={"keys": _unwanted_key_types(target.host_keys.known())},
        )
    except _NETWORK_ERRORS as error:
        proxy_errors.seek(0)
        reason = proxy_errors.read()[-500:].decode(errors="replace").strip() or str(error)
        transport = client.get_transport()
        if transport and transport.is_active() and not transport.is_authenticated():
            reason = f"no key was accepted for {target.user}; load yours with `ssh-add`"
        raise Unreachable(f"{target.name}: cannot connect over SSH: {reason or 'closed'}") from None
    transport = client.get_transport()
    assert transport is not None
    transport.set_keepalive(15)
    return transport


class Connection:
    def __init__(self, target: Target, patience: float = 0) -> None:
        """`patience` is how long a node that is still booting may take to let us in."""
        self.target = target
        self._patience = patience
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._transport: paramiko.Transport | None = None
        self._closed = threading.Event()

    def transport(self, on_failure: Callable[[str], None] = lambda _: None) -> paramiko.Transport:
        with self._lock:
            deadline = time.monotonic() + self._patience
            while not (self._transport and self._transport.is_active()):
                self._cleanup.close()
                if self._closed.is_set():
                    raise Failed(f"{self.target.name}: the connection is closed")
                try:
                    self._transport = _dial(self.target, self._cleanup)
                except Unreachable as error:
                    if time.monotonic() > deadline:
                        raise
                    on_failure(str(error))
                    self._closed.wait(1)
            self._patience = 60
            return self._transport

    def disconnect(self) -> None:
        """The next use connects again."""
        if self._transport:
            self._transport.close()

    def close(self) -> None:
        self._closed.set()
        self.disconnect()
        self._cleanup.close()

    def perform(
        self, action: Action, report: Report, until: threading.Event | None = None, retries: int = 3
    ) -> Any:
        """After a cut the action is sent again, which attaches to a job that is still running.

        Returns None as soon as `until` is set.
        """
        while True:
            transport = self.transport()
            try:
                with transport.open_session(timeout=SILENCE_SECONDS) as channel:
                    return self._converse(channel, action, report, until or self._closed)
            except _NETWORK_ERRORS as error:
                transport.close()
                retries -= 1
                if retries < 0:
                    reason = str(error) or "no reply"
                    raise Unreachable(
                        f"{self.target.name}: the connection broke: {reason}"
                    ) from None

    def _converse(
        self, channel: paramiko.Channel, action: Action, report: Report, until: threading.Event
    ) -> Any:
        program = bundle.build()
        # Program and request both travel on standard input: nothing is installed first, and no
        # secret is on a command line.
        script = (
            "d=$(mktemp -d) && trap 'rm -r \"$d\"' EXIT && "
            f'head -c {len(program)} > "$d/node.pyz" && python3 -I "$d/node.pyz"'
        )
        sudo = [] if self.target.user == "root" else ["sudo", "-n"]
        channel.settimeout(SILENCE_SECONDS)
        channel.exec_command(shlex.join([*sudo, "sh", "-c", script]))
        with suppress(OSError):  # sudo has refused already; its words are read below
            channel.sendall(program + json.dumps(to_json(action)).encode())
            channel.shutdown_write()
        pending = b""
        while not until.is_set() and (received := channel.recv(1 << 16)):
            *lines, pending = (pending + received).split(b"\n")
            # A login script may print lines of its own.
            for event in (json.loads(line) for line in lines if line.startswith(b'{"')):
                if "error" in event:
                    logging.getLogger(__name__).debug("%s", event.get("traceback"))
                    raise NodeError(event["error"])
                if "result" in event:
                    return event["result"]
                if event.get("progress"):
                    report(**event["progress"])
        if until.is_set():
            return None
        complaint = channel.makefile_stderr().read()[-1000:].decode(errors="replace").strip()
        if not complaint:
            raise EOFError
        fix = (
            f"{self.target.user} needs sudo without a password, and the host python3 3.10 or newer."
        )
        raise NodeError(f"{complaint}\n{fix}")
