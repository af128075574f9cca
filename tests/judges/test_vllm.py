"""vLLM's own parser, of each runtime's release, judges every command that we can plan."""

import itertools
import json
import sys
from pathlib import Path

import pytest

from kimi_planner import catalog
from kimi_planner.findings import Refused
from kimi_planner.rules import RULES
from support import assert_generated, plan, run

pytestmark = pytest.mark.slow
VLLM = Path(sys.prefix, "tools/vllm")
OPTIONS = {
    "checkpoint": list(catalog.checkpoints()),
    "context": [None, "1M"],
    "kv_cache": [None, "auto", "fp8"],
    "prefix_caching": [None, True, False],
    "dspark": [False, True],
}
EXTRAS = [
    {"name": "team/k3", "revision": "main", "repository": "team/k3"},
    {"extra_args": "--max_num_seqs=8 -O3 --seed -1 --no-enable-prefix-caching"},
    {"extra_args": "-cc.cudagraph_mode PIECEWISE --response-role=-x", "dspark": True},
]
MADE_UP = [
    ["--made-up-flag"],
    ["--attention-config", '{"mla_prefill_backend":"MADE_UP"}'],
    ["--speculative-config", '{"method":"made-up"}'],
    ["--tool-call-parser", "kimi_k4"],
]


def all_ranks(runtime):
    choices = [dict(zip(OPTIONS, row, strict=True)) for row in itertools.product(*OPTIONS.values())]
    for gpu, provider in itertools.product(catalog.gpus(), ["ssh", "aws", "oci"]):
        for serve in [*choices, *EXTRAS] if provider == "ssh" else [{}]:
            try:
                yield from plan(
                    gpu, provider, serve=serve | {"runtime": runtime}, allow=list(RULES)
                ).ranks
            except Refused:
                continue


@pytest.fixture(scope="module", params=catalog.runtimes().values(), ids=catalog.runtimes())
def judged(request, tmp_path_factory):
    if not (VLLM / "installed").exists():
        pytest.skip("vLLM's wheels are not installed; scripts/test does that, on Linux")
    runtime, report = request.param, tmp_path_factory.mktemp("vllm") / "report.json"
    ranks = list(all_ranks(runtime.name))
    commands = sorted({tuple(rank.argv) for rank in ranks})
    asked = [*commands, *([*commands[0], *words] for words in MADE_UP)]
    judge = VLLM / "bin/python", Path(__file__).with_name("vllm_parser.py"), report
    run(
        *judge,
        env={"PYTHONPATH": VLLM / runtime.vllm, "HF_HUB_OFFLINE": 1},
        stdin=json.dumps(asked),
    )
    return runtime, ranks, commands, json.loads(report.read_text())


def test_the_parser_accepts_every_command(judged):
    _, _, commands, report = judged
    assert len(commands) >= 180
    verdicts = zip(commands, report["verdicts"], strict=False)
    assert [(command, verdict) for command, verdict in verdicts if verdict] == []


def test_the_parser_refuses_what_is_made_up(judged):
    assert all(judged[3]["verdicts"][-len(MADE_UP) :])


def test_the_release_reads_every_variable(judged):
    _, ranks, _, report = judged
    used = {name for rank in ranks for name in rank.env if name.startswith("VLLM_")}
    assert len(used) >= 5
    assert used | {"VLLM_API_KEY"} <= set(report["variables"])


def test_the_planners_table_is_the_parsers_own(judged):
    runtime, _, _, report = judged
    flags = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in report["flags"].items())
    names = ",\n".join(f"  {json.dumps(name)}" for name in report["variables"])
    table = f'{{"flags": {{\n{flags}\n}}, "variables": [\n{names}\n]}}\n'
    assert_generated(catalog.DATA / f"vllm/{runtime.vllm}.json", table)
