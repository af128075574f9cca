# min_hbm_gb: vllm-project/recipes at 8959cf6 (2026-08-21), which calls it an estimate.
# Quark is not in that recipe; it takes the native floor, as its experts have the same format.
native:
  repository: moonshotai/Kimi-K3
  revision: f831ab66814297da540d832a5235f8e904f29d06 # 2026-09-02
  min_hbm_gb: 1680
nvfp4:
  repository: RedHatAI/Kimi-K3-NVFP4
  revision: main # no commit is known to us; bootstrap pins the one that it finds
  min_hbm_gb: 1650
  gpus: [b300, gb300, b200, gb200]
quark:
  repository: amd/Kimi-K3-Quark-MXFP4-AttnFP8
  revision: main
  min_hbm_gb: 1680
  gpus: [mi355x, mi350x]
