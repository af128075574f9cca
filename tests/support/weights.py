"""Runs node actions as a node does: from the bundle, in a process of their own."""

import filecmp
import json
import subprocess
import sys
from contextlib import contextmanager

from kimi_node import bundle
from kimi_node.action import to_json
from kimi_node.weights.fetch import FetchModels, Found
from kimi_node.weights.hub import Hub
from support.servers import background

REPOSITORY, COMMIT = "example/model", "5" * 40


def fetch_action(hub_url, data, token=None, in_store=False, **options):
    client = Hub(hub_url, token)
    found = Found(client.manifest(REPOSITORY, COMMIT), COMMIT, in_store)
    return FetchModels(str(data), [found], client, **options)


def files_in(data):
    return data / "models" / REPOSITORY / COMMIT / "files"


def differences(source, data):
    """The source's files that are missing or wrong in a node's data folder."""
    names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    filecmp.clear_cache()
    _, wrong, missing = filecmp.cmpfiles(source, files_in(data), names, shallow=False)
    return sorted(wrong + missing)


@contextmanager
def node_process(action, folder, prefix=()):
    program = folder / "node.pyz"
    if not program.exists():
        program.write_bytes(bundle.build())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None}
    with background(*prefix, sys.executable, "-I", program, **pipes) as process:
        process.stdin.write(json.dumps(to_json(action)).encode())
        process.stdin.close()
        yield process


def last_event(process):
    events = [json.loads(line) for line in process.stdout]
    return next(event for event in events if "progress" not in event)
