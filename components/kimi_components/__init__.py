"""Pulumi components. They declare resources from checked plans, and ask no cloud themselves."""

# Set to 1 by `preview --offline`: the program then asks no cloud, and placeholders may stay.
OFFLINE_VARIABLE = "KIMI_CLUSTER_OFFLINE"
