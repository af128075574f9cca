"""The tasks. Each imports its work only when it runs, which keeps `plan` quick."""

from collections.abc import Callable
from typing import Any

from invoke import Collection, Context, Task

_HELP = {
    "stack": "A stack's name or file. Default: the selected stack.",
    "json": "Print one JSON document; progress goes to standard error.",
    "debug": "Show a traceback on failure.",
    "yes": "Do not ask.",
    "dry_run": "Show what would be done, and change nothing.",
    "accept_host_keys": "Trust SSH hosts that known_hosts does not list.",
}
namespace = Collection()


def task(**own_help: str) -> Callable[[Callable[..., None]], Task[Any]]:
    """No short flags: Invoke would make `stage -h` mean `--here`."""

    def register(body: Callable[..., None]) -> Task[Any]:
        parameters = body.__code__.co_varnames[: body.__code__.co_argcount]
        shared = {name: text for name, text in _HELP.items() if name in parameters}
        made: Task[Any] = Task(body, auto_shortflags=False, help=shared | own_help)
        namespace.add_task(made)
        return made

    return register


@task(
    dir="The folder to write.",
    backend="Where the team keeps Pulumi's state, such as s3://BUCKET.",
    secrets_provider="With --backend: such as awskms://alias/NAME. Default: a passphrase.",
)
def init(
    context: Context,
    dir: str,
    backend: str | None = None,
    secrets_provider: str | None = None,
    debug: bool = False,
) -> None:
    """Write a Pulumi project with the example stacks.

    Example: kimi-cluster init my-cluster
    """
    from kimi_cli.tasks.project import write_project

    write_project(dir, backend, secrets_provider)


@task()
def plan(
    context: Context, stack: str | None = None, json: bool = False, debug: bool = False
) -> None:
    """Check a stack, and show its price and each rank's exact command. Offline.

    Example: fab plan --stack aws-b200
    """
    from kimi_cli.tasks.planning import show_plan

    show_plan(stack, json)


@task(offline="Use no credentials, state or plugins; everything shows as new.")
def preview(
    context: Context,
    stack: str | None = None,
    offline: bool = False,
    json: bool = False,
    debug: bool = False,
) -> None:
    """Show the findings, the price and the resources that `pulumi up` would change.

    Example: fab preview --stack aws-b200 --offline
    """
    from kimi_cli.tasks.previewing import show_preview

    show_preview(stack, offline, json)


@task(hours="The length of the Capacity Blocks to look for. Default: 24.")
def capacity(
    context: Context,
    stack: str | None = None,
    hours: str = "24",
    json: bool = False,
    debug: bool = False,
) -> None:
    """Ask AWS whether the stack can be launched, and where. Read-only.

    Example: fab capacity --stack aws-b300 --hours 48
    """
    from kimi_cli.tasks.surveying import show_capacity

    show_capacity(stack, hours, json)


@task(
    here="Run on this machine, not on a temporary instance.",
    scratch="With --here: a folder with room for a few shards.",
)
def stage(
    context: Context,
    stack: str | None = None,
    here: bool = False,
    scratch: str | None = None,
    json: bool = False,
    debug: bool = False,
) -> None:
    """Fill the shared storage from the Hub, before any GPU is rented.

    Example: fab stage --stack weights
    """
    from kimi_cli.tasks.staging import stage_weights

    stage_weights(context, stack, here, scratch, json)


@task(
    verify="Hash all weights again, and repair what is wrong.",
    restart="Start the ranks afresh, even if nothing changed.",
    yes="Allow reboots and driver changes on SSH hosts.",
)
def bootstrap(
    context: Context,
    stack: str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    restart: bool = False,
    yes: bool = False,
    accept_host_keys: bool = False,
    json: bool = False,
    debug: bool = False,
) -> None:
    """Bring every node to serving. Repeats safely.

    Example: fab bootstrap --stack aws-b200
    Example: fab -H gpu-1,gpu-2 bootstrap
    """
    from kimi_bootstrap.bootstrap import Options
    from kimi_cli.deployment import Deployment
    from kimi_cli.tasks.bootstrapping import bring_up

    deployment = Deployment(context, stack, accept_host_keys)
    bring_up(deployment, Options(verify, restart), dry_run=dry_run, yes=yes, as_json=json)


@task(port="The local port. Default: 8000.", replica="Which replica. Default: 0.")
def tunnel(
    context: Context,
    stack: str | None = None,
    port: str = "8000",
    replica: str = "0",
    accept_host_keys: bool = False,
    debug: bool = False,
) -> None:
    """Forward a local port to the engine, until Ctrl-C.

    Example: fab tunnel --stack aws-b200 --port 8080
    """
    from kimi_cli.deployment import Deployment
    from kimi_cli.tasks.tunnelling import forward

    forward(Deployment(context, stack, accept_host_keys), port, replica)


@task()
def down(
    context: Context,
    stack: str | None = None,
    yes: bool = False,
    dry_run: bool = False,
    accept_host_keys: bool = False,
    debug: bool = False,
) -> None:
    """Destroy the stack. On SSH hosts, remove what serves. Shared weights stay.

    Example: fab down --stack aws-b200
    """
    from kimi_cli.deployment import Deployment
    from kimi_cli.tasks.teardown import tear_down

    tear_down(Deployment(context, stack, accept_host_keys), yes, dry_run)


@task(keep="Leave the lab running, for `bootstrap`, `tunnel` and `down` with --stack lab.")
def demo(context: Context, keep: bool = False, debug: bool = False) -> None:
    """Rehearse `pulumi up`, `bootstrap`, an answer and `down` on local lab nodes.

    Example: sudo scripts/demo --keep
    """
    from kimi_cli.tasks.rehearsal import rehearse

    rehearse(keep)
