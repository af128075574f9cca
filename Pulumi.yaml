name: kimi-cluster
description: Kimi K3 on rented GPUs
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
