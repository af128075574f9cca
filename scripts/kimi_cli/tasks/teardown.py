"""`down`."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from kimi_bootstrap.hosts import Host
from kimi_cli import words
from kimi_cli.deployment import Deployment
from kimi_cli.scratch_project import demo_folder
from kimi_node.action import NodeError
from kimi_node.engine import Uninstall
from kimi_planner.findings import Failed, refuse


def tear_down(deployment: Deployment, yes: bool, dry_run: bool) -> None:
    (_clear_hosts if deployment.is_ssh else _destroy_stack)(deployment, yes, dry_run)


def _destroy_stack(deployment: Deployment, yes: bool, dry_run: bool) -> None:
    """Goes by Pulumi's state alone, so a stack file that no longer validates is no obstacle."""
    stack = deployment.pulumi
    resources = stack.resources()
    if any(resource.get("protect") for resource in resources):
        fix = "docs/weights.md says how to delete it on purpose"
        raise refuse("protected", stack.name, "holds a protected bucket of weights", fix)
    kinds = Counter(resource["type"] for resource in resources)
    rows = [(str(count), kind) for kind, count in sorted(kinds.items())]
    words.say(f"The stack {stack.name} holds:\n{words.table(rows) or '  nothing'}")
    if dry_run:
        return
    if resources:
        words.say("All of it will be destroyed, with the weights on the nodes' own disks.")
        words.require_consent("down", yes)
    stack.destroy()
    if deployment.stack and stack.project == demo_folder(deployment.stack):
        shutil.rmtree(stack.project)
    print(f"The stack {stack.name} is destroyed.")


def _clear_hosts(deployment: Deployment, yes: bool, dry_run: bool) -> None:
    nodes = deployment.nodes()
    words.say(f"The engine will be stopped and removed on: {', '.join(n.name for n in nodes)}.")
    if dry_run:
        return
    words.require_consent("down", yes)
    with deployment.connect(nodes) as hosts, ThreadPoolExecutor(len(hosts)) as pool:
        failures = list(filter(None, pool.map(_clear, hosts)))
    print("The weights, the image, the driver and Docker stay. The hosts' provider still bills.")
    if failures:
        raise Failed("\n".join(failures))


def _clear(host: Host) -> str | None:
    """Returns what went wrong: one lost host must not keep the others serving."""
    try:
        kept = host.connection.perform(Uninstall(), lambda **_: None)
    except Failed as error:
        return str(error)
    except NodeError as error:
        return f"{host.name}: {error}"
    words.say(f"{host.name}: removed" + (f"; the weights are in {kept}" if kept else ""))
    return None
