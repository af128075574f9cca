# GPUs, and the layouts in which they serve K3. The first layout is the default.
# hbm_gb and layouts: vllm-project/recipes at 8959cf6 (2026-08-21), and the launch guide.
# pci_ids: pciutils/pciids (2026-08-22); AMD's second id is the one seen inside an SR-IOV guest.
# link: how the GPUs of a node, or for `nvl` of a rack, reach each other.
b300:
  name: B300
  vendor: nvidia
  arch: x86_64
  link: nvswitch
  per_node: 8
  hbm_gb: 268
  pci_ids: ["10de:3182"]
  layouts: [{gpus: 8, tensor: 8}]
gb300:
  name: GB300
  vendor: nvidia
  arch: arm64
  link: nvl
  per_node: 4
  hbm_gb: 288
  pci_ids: ["10de:31c2", "10de:31c3"]
  layouts: [{gpus: 8, tensor: 8}]
b200:
  name: B200
  vendor: nvidia
  arch: x86_64
  link: nvswitch
  per_node: 8
  hbm_gb: 180
  pci_ids: ["10de:2901"]
  layouts: [{gpus: 16, tensor: 8, pipeline: 2}]
gb200:
  name: GB200
  vendor: nvidia
  arch: arm64
  link: nvl
  per_node: 4
  hbm_gb: 192
  pci_ids: ["10de:2941"]
  layouts: [{gpus: 16, tensor: 16}]
mi355x:
  name: MI355X
  vendor: amd
  arch: x86_64
  link: xgmi
  per_node: 8
  hbm_gb: 288
  pci_ids: ["1002:75a3", "1002:75b3"]
  layouts: [{gpus: 8, tensor: 8}]
mi350x:
  name: MI350X
  vendor: amd
  arch: x86_64
  link: xgmi
  per_node: 8
  hbm_gb: 288
  pci_ids: ["1002:75a0", "1002:75b0"]
  layouts: [{gpus: 8, tensor: 8}]
h200:
  name: H200
  vendor: nvidia
  arch: x86_64
  link: nvswitch
  per_node: 8
  hbm_gb: 141
  pci_ids: ["10de:2335"]
  blackwell: false
  layouts: [{gpus: 16, tensor: 16}]
  objection: >-
    the launch guide leaves H200 out after an out-of-memory report; upstream has since verified
    16×H200, but only at 32K context and 5 sequences
h100:
  name: H100
  vendor: nvidia
  arch: x86_64
  link: nvswitch
  per_node: 8
  hbm_gb: 80
  pci_ids: ["10de:2330"]
  blackwell: false
  layouts: []
  objection: it takes 32 H100 to hold the weights, and upstream does not mark that as verified
a100:
  name: A100
  vendor: nvidia
  arch: x86_64
  link: nvswitch
  per_node: 8
  hbm_gb: 80
  pci_ids: []
  blackwell: false
  layouts: []
  objection: upstream has no K3 profile for A100
