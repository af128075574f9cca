"""`bootstrap`."""

import json
import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict

from kimi_bootstrap import identify
from kimi_bootstrap.bootstrap import Bootstrap, Options
from kimi_bootstrap.graph import StepResult
from kimi_bootstrap.hosts import Host, on_all
from kimi_bootstrap.survey import require_matching
from kimi_cli import words
from kimi_cli.deployment import Deployment, variable_of
from kimi_cli.progress import Progress, clock
from kimi_planner.findings import refuse
from kimi_planner.inventory import ssh_inventory
from kimi_planner.plan import Plan
from kimi_planner.recipe import ENGINE_PORT

_URL = f"http://127.0.0.1:{ENGINE_PORT}/v1"


def bring_up(
    deployment: Deployment, options: Options, *, dry_run: bool, yes: bool, as_json: bool
) -> None:
    started = time.monotonic()
    detects_gpu = deployment.is_ssh and not deployment.settings.gpu
    plan = None if detects_gpu else deployment.plan()
    if plan and not deployment.is_ssh:
        require_matching(deployment.inventory, plan.cluster)
    secrets = deployment.secrets(deployment.outputs)
    with deployment.connect(deployment.nodes()) as hosts:
        read_facts(hosts, progress := Progress())
        plan = plan or deployment.plan(gpu=detect_gpu(hosts[0]))
        inventory = ssh_inventory(plan.cluster) if deployment.is_ssh else deployment.inventory
        for host, node in zip(hosts, inventory.nodes, strict=True):
            host.node = node
        work = Bootstrap(hosts, plan.recipe, inventory, secrets, options)
        if dry_run:
            _show_rehearsal(work, as_json)
            return
        if not inventory.ours and work.disturbances():
            words.say(
                "\n".join(["This will disturb hosts that we did not create:", *work.disturbances()])
            )
            words.require_consent("bootstrap", yes)
        with progress:
            work.run(progress)
    seconds, steps = round(time.monotonic() - started, 2), progress.results
    changed = sum(step.changed for step in steps)
    document = {
        "ready": True,
        "changed": changed,
        "seconds": seconds,
        "steps": list(map(asdict, steps)),
        "endpoint": _URL,
        "image": work.images.pinned,
        "models": [
            {"repository": m.repository, "commit": work.staging.commit(m)} for m in plan.models
        ],
        "answers": [replica.answer for replica in work.replicas],
        "warnings": progress.warnings,
    }
    summary = f"ready in {clock(seconds)}, changed: {changed}"
    lines = [
        _step_times(steps),
        "",
        summary,
        *_usage(deployment, plan, work, bool(secrets.api_key)),
    ]
    words.result("\n".join(lines), document, as_json)


def read_facts(hosts: Sequence[Host], progress: Progress) -> None:
    # Before the live display starts, which would hide a question about a host key.
    on_all(hosts, "connect", Host.connect, progress)
    with progress:
        on_all(hosts, "facts", Host.read_facts, progress)


def detect_gpu(host: Host) -> str:
    gpu = identify.gpu_of(host.facts)
    if gpu is None:
        problem = f"has {identify.describe_gpus(host.facts)}"
        raise refuse("wrong-gpus", host.name, problem, "use a host with B300, B200 or MI355X")
    return gpu.key


def _show_rehearsal(work: Bootstrap, as_json: bool) -> None:
    actions = [
        {"node": member.host.name, "step": step, "action": action}
        for member in work.members
        for step, action in work.rehearse(member)
    ]
    text = "\n".join("{node} {step}: {action}".format(**each) for each in actions)
    document = {"ready": False, "changed": 0, "seconds": 0, "steps": [], "actions": actions}
    words.result(text or "Nothing to do.", document, as_json)


def _step_times(steps: list[StepResult]) -> str:
    rows = [("step", "slowest node", "nodes changed")]
    for name in dict.fromkeys(step.step for step in steps):
        same = [step for step in steps if step.step == name]
        slowest, changed = max(step.seconds for step in same), sum(step.changed for step in same)
        if changed or slowest >= 0.05:
            rows.append((name, clock(slowest), str(changed)))
    return words.table(rows)


def _usage(deployment: Deployment, plan: Plan, work: Bootstrap, has_key: bool) -> list[str]:
    question = plan.settings.serve.ready.question
    body = {"model": plan.recipe.served_name, "messages": [{"role": "user", "content": question}]}
    key = [f'    -H "Authorization: Bearer ${variable_of("api_key")}" \\'] * has_key
    return [
        f"Image: {work.images.pinned}",
        f"Asked: {question}",
        *(f"Answer of replica {n}: {replica.answer}" for n, replica in enumerate(work.replicas)),
        "",
        f"The endpoint is {_URL}, while this runs:",
        f"  fab tunnel {deployment.flags}",
        "Try it:",
        f"  curl {_URL}/chat/completions -H 'Content-Type: application/json' \\",
        *key,
        f"    -d {shlex.quote(json.dumps(body))}",
    ]
