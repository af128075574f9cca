"""`plan`."""

from kimi_cli import words
from kimi_cli.plan_text import describe
from kimi_planner.plan import make_plan
from kimi_planner.stack_file import find_stack


def show_plan(stack: str | None, as_json: bool) -> None:
    plan = make_plan(find_stack(stack).read())
    text = "\n".join([describe(plan), *([""] if plan.findings else []), *map(str, plan.findings)])
    words.result(text, plan.as_json(), as_json)
