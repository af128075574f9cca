"""Has AWS's own scheduler terminate nodes, so that the deadline holds with the laptop shut."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import pulumi
import pulumi_aws as aws

from kimi_components.aws import iam
from kimi_components.stable import CreationTime


class Deadline(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        instances: Mapping[str, aws.ec2.Instance],
        *,
        ttl: timedelta,
        region: str,
        tags: dict[str, str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kimi-cluster:aws:Deadline", name, None, opts)
        child, partition = pulumi.ResourceOptions(parent=self), iam.partition(region)
        group = aws.scheduler.ScheduleGroup(name, tags=tags, opts=child)
        role = iam.service_role(name, "scheduler.amazonaws.com", tags, child, group.arn)
        ours = {"StringEquals": {f"aws:ResourceTag/{key}": value for key, value in tags.items()}}
        instance_arns = f"arn:{partition}:ec2:{region}:*:instance/*"
        may_end = iam.allow(["ec2:TerminateInstances"], instance_arns, Condition=ours)
        policy = aws.iam.RolePolicy(name, role=role.id, policy=iam.document([may_end]), opts=child)
        # One schedule a node, so that a node that failed to launch cannot leave another unarmed.
        for node, instance in instances.items():
            # By instance id: a replacement must never inherit a deadline that has passed.
            launched = CreationTime(f"{name}-{node}", instance.id, child).time
            aws.scheduler.Schedule(
                f"{name}-{node}",
                group_name=group.name,
                schedule_expression=launched.apply(
                    lambda time: f"at({datetime.fromisoformat(time) + ttl:%Y-%m-%dT%H:%M:%S})"
                ),
                schedule_expression_timezone="UTC",
                flexible_time_window={"mode": "OFF"},
                target={
                    "arn": f"arn:{partition}:scheduler:::aws-sdk:ec2:terminateInstances",
                    "role_arn": role.arn,
                    "input": pulumi.Output.json_dumps({"InstanceIds": [instance.id]}),
                },
                opts=pulumi.ResourceOptions(parent=self, depends_on=[policy]),
            )
        self.register_outputs({})
