"""One stack, clean and as people type it. `plan` and `pulumi up` must read them all alike."""

CLEAN = """\
config:
  aws:region: us-west-2
  kimi-cluster:provider: aws
  kimi-cluster:gpu: b200
  kimi-cluster:gpus: 16
  kimi-cluster:ttl: 90m
  kimi-cluster:serve:
    runtime: 0.29.0
    context: 1048576
    kv_cache: auto
    prefix_caching: true
    extra_args: [--max-num-seqs, "8"]
    env: {NCCL_DEBUG: INFO, NCCL_NVLS_ENABLE: "0"}
"""
_EDITS = {
    "upper-case GPU": ("b200", "B200"),
    "vendor's name": ("b200", "NVIDIA B200"),
    "quoted count": ("gpus: 16", 'gpus: "16"'),
    "1M": ("1048576", "1M"),
    "1024K": ("1048576", "1024K"),
    "underscores": ("1048576", "1_048_576"),
    "commas": ("1048576", "1,048,576"),
    "yes": ("true", "yes"),
    "True": ("true", "True"),
    "camel case": ("kv_cache", "kvCache"),
    "kebab case": ("kv_cache", "kv-cache"),
    "hours and minutes": ("90m", "1h30m"),
    "words": ("90m", "1.5 hours"),
    "short version": ("0.29.0", "0.29"),
    "unquoted numbers": ('"', ""),
    "one line of arguments": ('[--max-num-seqs, "8"]', "--max-num-seqs 8"),
    "no prefix": ("kimi-cluster:", ""),
    "BOM": ("config:", "\ufeffconfig:"),
    "CRLF": ("\n", "\r\n"),
    "comments": ("\n", "  # why\n# more\n"),
    "document marker": ("config:", "---\nconfig:"),
    "empty value": ("  aws:region", "  kimi-cluster:capacity:\n  aws:region"),
}
TYPED = {name: CLEAN.replace(*edit) for name, edit in _EDITS.items()}
TYPED["anchors"] = "base: &base {runtime: 0.33.0, kv_cache: auto}\n" + CLEAN.replace(
    "kv_cache: auto", "<<: *base"
)
