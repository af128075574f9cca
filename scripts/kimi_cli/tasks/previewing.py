"""`preview`."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from kimi_cli import words
from kimi_cli.plan_text import price_line
from kimi_cli.scratch_project import create_local_stack
from kimi_cloud.engine import PulumiStack, search_path
from kimi_components import OFFLINE_VARIABLE, recording
from kimi_planner.config import Config
from kimi_planner.findings import refuse
from kimi_planner.plan import Plan, make_plan
from kimi_planner.stack_file import find_stack


def show_preview(name: str | None, offline: bool, as_json: bool) -> None:
    stack = find_stack(name)
    config = stack.read()
    plan = make_plan(config)
    if offline:
        steps = offline_steps(stack.name, config)
    elif stack.project:
        plan.require_real_values()
        steps = PulumiStack(stack.project.folder, stack.name).preview()
    else:
        raise refuse("no-project", "--stack", "is in no Pulumi project", "add --offline")
    resources = resources_of(steps)
    document = plan.as_json() | {"resources": resources}
    words.result(_markdown(stack.name, plan, resources, offline), document, as_json)


def offline_steps(name: str, config: Config) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        recording.install(Path(scratch, "plugins"))
        env = {
            "PATH": os.pathsep.join([f"{scratch}/plugins", search_path()]),
            OFFLINE_VARIABLE: "1",
        }
        plain_name = re.sub(r"[^\w.-]", "-", name.rpartition("/")[2], flags=re.ASCII)
        return create_local_stack(Path(scratch, "project"), plain_name, config, **env).preview()


def resources_of(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    states = ((step["op"], step.get("newState") or step["oldState"]) for step in steps)
    resources = [
        {
            "op": op,
            "type": state["type"],
            "name": state["urn"].rpartition("::")[2],
            "inputs": {k: v for k, v in state.get("inputs", {}).items() if not k.startswith("__")},
        }
        for op, state in states
        if state.get("custom")
    ]
    return sorted(resources, key=lambda resource: (resource["type"], resource["name"]))


def _code(text: str) -> str:
    """Users' text stays text: nothing inside a code span is Markdown."""
    return "`" + re.sub(r"[`\s]+", " ", text).strip() + "`"


def _markdown(name: str, plan: Plan, resources: list[dict[str, Any]], offline: bool) -> str:
    lines = [f"## kimi-cluster preview of {_code(name)}", ""]
    lines += [price_line(plan.cluster), ""] if plan.settings.kind == "cluster" else []
    lines += [f"- {_code(str(finding))}" for finding in plan.findings] + [""] * bool(plan.findings)
    changes = [resource for resource in resources if resource["op"] != "same"]
    lines += ["Offline: no state was read, so everything shows as new.", ""] * offline
    lines.append(f"{len(changes)} resources would change{':' if changes else '.'}\n")
    lines += [f"- {each['op']} {_code(each['type'])} {_code(each['name'])}" for each in changes]
    return "\n".join(lines).rstrip()
