"""`tunnel`."""

from contextlib import suppress

from kimi_bootstrap.tunnel import Tunnel
from kimi_cli import words
from kimi_cli.deployment import Deployment
from kimi_cli.progress import Progress
from kimi_cli.tasks.bootstrapping import detect_gpu, read_facts
from kimi_planner.inventory import Node, ssh_inventory
from kimi_planner.recipe import ENGINE_PORT


def forward(deployment: Deployment, typed_port: str, typed_replica: str) -> None:
    port = words.whole_number("--port", typed_port, 0, 65535)
    heads = [node for node in _placed(deployment, typed_replica != "0") if node.rank == 0]
    replica = words.whole_number("--replica", typed_replica, 0, len(heads) - 1)
    with deployment.connect([heads[replica]]) as (host,):
        host.connection.transport(lambda why: words.say(f"{why}; trying again"))
        with Tunnel(host.connection, port, ENGINE_PORT) as tunnel, suppress(KeyboardInterrupt):
            port = tunnel.socket.getsockname()[1]
            print(f"http://127.0.0.1:{port}/v1 leads to {host.name}. Ctrl-C ends it.", flush=True)
            tunnel.serve_forever()


def _placed(deployment: Deployment, needs_all: bool) -> list[Node]:
    """Which SSH host heads a later replica depends on the GPU."""
    nodes = deployment.nodes()
    if not deployment.is_ssh or not needs_all:
        return nodes
    with deployment.connect(nodes[:1]) as hosts:
        read_facts(hosts, Progress())
    return ssh_inventory(deployment.plan(gpu=detect_gpu(hosts[0])).cluster).nodes
