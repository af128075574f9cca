import pytest

from kimi_planner.findings import Refused
from kimi_planner.rules import RULES
from support import errors, plan

H200 = {"gpu": "h200", "allow": ["unsupported-gpu"]}
AWS, OCI = {"provider": "aws"}, {"provider": "oci"}


def serve(gpu="b300", **values):
    return {"gpu": gpu, "serve": values}


def extra(*words, **values):
    return serve(extra_args=list(words), **values)


CASES = [
    ("gpu-required", {"gpu": None}),
    ("weights-fit", {"gpu": "b200", "gpus": 8}),
    ("weights-fit", {"gpu": "gb200", "gpus": 8}),
    ("weights-fit", {"gpu": "h200", "gpus": 8}),
    ("no-recipe", {"gpu": "h100", "gpus": 32}),
    ("no-recipe", {"gpu": "a100", "gpus": 32}),
    ("no-recipe", {"gpus": 16}),
    ("unsupported-gpu", {"gpu": "h200"}),
    ("runtime-lacks-gpu", serve(runtime="launch") | H200),
    ("checkpoint-vendor", serve("mi355x", checkpoint="nvfp4")),
    ("checkpoint-vendor", serve(checkpoint="quark")),
    ("checkpoint-vendor", serve(checkpoint="nvfp4") | H200),
    ("too-many-nodes", {"gpu": "b200", "replicas": 257}),
    ("too-many-nodes", {"replicas": 10**15}),
    ("context-limit", serve(context=1_048_577)),
    ("context-limit", extra("--max-model-len", "2M")),
    ("long-context", serve(context="1M")),
    ("unverified-context", serve(context="64k") | H200),
    ("dspark-pipeline", serve("b200", dspark=True)),
    ("dspark-pipeline", extra("-sc.method", "dspark", gpu="b200", runtime="0.29.0")),
    ("dspark-pipeline-output", serve("b200", dspark=True, runtime="0.33.0")),
    ("dspark-cache", serve("mi355x", dspark=True, runtime="0.33.0", kv_cache="auto")),
    ("synthetic-sampling", extra("-sc.rejection_sample_method", "synthetic", dspark=True)),
    ("fp8-needs-blackwell", serve(kv_cache="fp8") | H200),
    ("fp8-prefill-backend", extra("--attention-config", '{"use_prefill_query_quantization":true}')),
    ("fp8-prefill-backend", extra("--kv-cache-dtype", "fp8", kv_cache="auto")),
    ("backend-needs-fp8", extra("--kv-cache-dtype", "auto", runtime="0.29.0")),
    ("backend-vendor", extra("--attention-backend", "FLASHINFER_MLA", gpu="mi355x")),
    ("amd-moe-switches", serve("mi350x", runtime="0.29.0", env={"AITER_SITUV2_A8W4": "0"})),
    ("nvlink-variables", serve(env={"NCCL_MNNVL_ENABLE": 1})),
    ("pipeline-memory", extra("--gpu-memory-utilization", "0.95", gpu="b200")),
    ("decode-context-parallel", extra("-dcp", "8")),
    ("decode-context-parallel", extra("-dcp", "3", runtime="0.29.0")),
    ("deepep-on-efa", extra("--all2all-backend", "deepep_v2", gpu="b200", runtime="0.33.0") | AWS),
    ("july-image", {}),
    ("july-nvfp4", serve(checkpoint="nvfp4")),
    ("image-lacks-efa", {"gpu": "b200"} | AWS),
    ("reserved-argument", extra("-tp", "4")),
    ("reserved-argument", extra("--tensor_parallel_size=4")),
    ("reserved-argument", extra("--node-r", "1")),
    ("reserved-argument", extra("--no-enable-auto-tool-choice")),
    ("reserved-argument", extra("--reasoning-parser", "deepseek_r1")),
    ("reserved-argument", extra("--host", "0.0.0.0")),
    ("reserved-argument", extra("--api-key", "hunter2")),
    ("reserved-variable", serve(env={"VLLM_API_KEY": "hunter2"})),
    ("unknown-argument", extra("--max-num-seq5", "8")),
    ("unknown-choice", extra("--mm-encoder-tp-mode", "both")),
    ("malformed-argument", extra("--max-num-seqs")),
    ("malformed-argument", extra("--max-num-seqs", "many")),
    ("malformed-argument", extra("--api-key hunter2")),
    ("malformed-argument", extra("--enforce-eager", "true")),
    ("malformed-argument", extra("--compilation-config", "{level: 3}")),
    ("unknown-variable", serve(runtime="0.33.0", env={"VLLM_ROCM_USE_AITER_MOE_SITUV2_A8W4": 1})),
    ("placeholder", {"capacity": {"type": "capacity-block", "id": "REPLACE-ME"}} | AWS),
    ("region-required", {"region": None} | AWS),
    ("unused-setting", {"hosts": ["a"]} | AWS),
    ("provider-lacks-gpu", {"gpu": "mi355x"} | AWS),
    ("provider-lacks-gpu", H200 | AWS),
    ("market", {"gpu": "gb200", "capacity": {"type": "on-demand"}} | AWS),
    ("market", {"capacity": {"id": "cr-0123"}} | AWS),
    ("market", {"capacity": {"type": "spot"}} | OCI),
    ("machine-type", {"machine": {"type": "p6-b200.48xlarge"}} | AWS),
    ("machine-image", {"machine": {"image": "ubuntu"}} | AWS),
    ("zone-in-region", {"capacity": {"zone": "us-east-1a"}} | AWS),
    ("rack-size", {"gpu": "gb300", "replicas": 10} | OCI),
    ("ultraserver", {"gpu": "gb200"} | AWS),
    ("unconfirmed-machine", {"gpu": "gb300"} | AWS),
    ("efa-layout", {"network": {"efa_cards": [{"card": 0, "device": 1}]}} | AWS),
    ("network-size", {"network": {"cidr": "10.0.0.0/8"}} | AWS),
    ("jump-host-network", {"ssh": {"jump_host": "bastion"}} | AWS),
    ("open-ssh", {"ssh": {"allow_cidrs": "0.0.0.0/0"}} | AWS),
    ("host-count", {"gpu": "b200", "hosts": ["a", "b", "c"]}),
    ("host-count", {"hosts": ["a", "a"]}),
    ("ttl", {"ttl": "8h"}),
    ("ttl", {"ttl": "1m"} | AWS),
    ("no-deadline", OCI),
    ("one-storage", {"storage": {"bucket": "one", "stack": "weights"}} | AWS),
    ("weights-stack", {"kind": "weights"}),
    ("fsx", {"storage": {"fsx": {"size_gb": 2000}}} | AWS),
]


def findings(settings):
    try:
        return plan(**settings).findings
    except Refused as refusal:
        return refusal.findings


def test_every_rule_has_a_case():
    assert {name for name, _ in CASES} == set(RULES)


@pytest.mark.parametrize(("name", "settings"), CASES, ids=[name for name, _ in CASES])
def test_the_rule_fires_and_allow_lifts_only_a_judgement(name, settings):
    kind, found = RULES[name].kind, [f for f in findings(settings) if f.rule == name]
    assert {finding.level for finding in found} == {"warning" if kind == "warning" else "error"}
    assert all(finding.path and finding.fix for finding in found)
    assert "hunter2" not in str([str(finding) for finding in findings(settings)])
    allowed = settings | {"allow": [*settings.get("allow", []), name]}
    assert (name in errors(**allowed)) == (kind == "fixed")


@pytest.mark.parametrize(
    "settings",
    [
        serve(env={"NCCL_NVLS_ENABLE": "0"}),  # a remedy for the freeze on B300
        serve("gb300", env={"NCCL_MNNVL_ENABLE": "1"}),
        extra("--tool-call-parser", "kimi_k3", "--trust-remote-code"),
        extra("--seed", "-1", "-O3", "--cudagraph-capture-sizes", "1", "2", "4"),
        serve("mi355x", kv_cache="fp8"),
        H200,
    ],
)
def test_what_works_is_accepted(settings):
    assert errors(**settings) == set()


@pytest.mark.parametrize(
    ("settings", "nearest"),
    [
        ({"gpu": "b200", "gpus": 8}, "16×B200"),
        ({"gpu": "gb200", "gpus": 8}, "16×GB200"),
        ({"gpus": 16}, "`gpus: 8` and `replicas: 2`"),
        *(({"gpu": gpu}, "8×B300") for gpu in ("h200", "h100", "a100")),
    ],
)
def test_refused_hardware_names_the_nearest_layout(settings, nearest):
    assert nearest in findings(settings)[0].fix


def test_a_misspelled_rule_in_allow_is_refused():
    assert "did you mean `unsupported-gpu`" in findings({"allow": "unsuported-gpu"})[0].message


def test_placeholders_plan_but_are_refused_by_name_for_real_use():
    made = plan("mi355x", "oci", oracle={"compartment": "REPLACE-ME"})
    with pytest.raises(Refused, match=r"oracle\.compartment: is a placeholder"):
        made.require_real_values()
