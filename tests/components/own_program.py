"""A user's own Pulumi program, which imports the components. Variables stand for AWS's answers."""

import json
import os
from datetime import UTC, datetime

import pulumi

from kimi_components.aws import AwsCluster
from kimi_planner.launch import LaunchFacts, Reservation
from kimi_planner.plan import plan_for

capacity = {"type": os.environ["MARKET"], "id": "cr-0123456789abcdef0"}
plan = plan_for(provider="aws", region="us-west-2", gpu="b200", capacity=capacity)
held = json.loads(os.environ["RESERVATION"])
reservation = Reservation(
    capacity["id"],
    is_block=capacity["type"] == "capacity-block",
    instance_type="p6-b200.48xlarge",
    zone="us-west-2b",
    size=2,
    free=2,
    start=datetime(2027, 1, 4, 11, 30, tzinfo=UTC),
    **held,
)
image = os.environ.get("LATEST_AMI", "ami-01")
cluster = AwsCluster(
    "mine", plan.cluster, LaunchFacts("us-west-2b", image, reservation=reservation)
)
pulumi.export("inventory", cluster.inventory)
