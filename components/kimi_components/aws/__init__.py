"""Components for AWS."""

from kimi_components.aws.cluster import AwsCluster
from kimi_components.aws.network import Network
from kimi_components.aws.nodes import InstanceGroup
from kimi_components.aws.provider import impatient_provider
from kimi_components.aws.weights import AwsWeights

__all__ = ["AwsCluster", "AwsWeights", "InstanceGroup", "Network", "impatient_provider"]
