"""Components for Oracle Cloud. They need the `oci` extra."""

from kimi_components.oci.cluster import OciCluster
from kimi_components.oci.weights import OciWeights

__all__ = ["OciCluster", "OciWeights"]
