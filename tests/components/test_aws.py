"""AWS stacks on the real Pulumi engine, judged by the real Terraform provider.

"Row n" is a row of the public failure reports that docs/aws.md lists.
"""

import base64
import copy
import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import boto3
import pytest

from support import PUBLIC_KEY, ROOT, assert_generated, run, servers
from support.recorded import Recorded
from support.terraform import Terraform, Untranslatable

pytestmark = [pytest.mark.slow, pytest.mark.needs("pulumi")]
LAYOUTS = {
    "aws-b300": [(card, 0) for card in range(1, 17)],
    "aws-b200": [(0, 1), *((card, 0) for card in range(1, 8))],
    "aws-gb300": [(1, 0), (5, 0), (9, 0), (13, 0)],
}


@pytest.fixture(scope="module")
def b200(tmp_path_factory):
    return Recorded.create(tmp_path_factory.mktemp("b200"), "aws-b200").up()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_shipped_cluster_goes_up_stays_and_goes_down(tmp_path, provider_faults, name):
    stack = Recorded.create(tmp_path, name).up()
    assert provider_faults(stack.resources) == []

    # Row 1: the layout is data for each type, and B300's card 0 takes no EFA.
    primary, *efas = stack.inputs("LaunchTemplate")["networkInterfaces"]
    places = [(each["networkCardIndex"], each["deviceIndex"]) for each in (primary, *efas)]
    assert places == [(0, 0), *LAYOUTS[name]]
    assert primary["interfaceType"] == "interface"
    assert {each["interfaceType"] for each in efas} == {"efa-only"}
    (group,) = stack.of("SecurityGroup")
    assert all(each["securityGroups"] == [group["id"]] for each in (primary, *efas))

    # Row 5: EFA needs the group to name itself in both directions. No port is open.
    itself = {"protocol": "-1", "fromPort": 0, "toPort": 0, "self": True}
    assert group["inputs"]["ingress"] == [itself]
    assert itself in group["inputs"]["egress"]

    assert stack.inputs("VpcEndpoint")["serviceName"].endswith(".s3")
    assert not stack.of("Bucket")
    nodes = stack.outputs["inventory"]["nodes"]
    assert {node["host"] for node in nodes} == {each["id"] for each in stack.of("Instance")}
    assert {node["transport"] for node in nodes} == {"ssm"}
    assert stack.changes() == set()
    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.refresh()
    assert stack.resources == []


def test_resource_names_are_those_that_users_have_in_their_state(b200):
    names = "".join(
        sorted(
            f"{resource['urn']}\n"
            for resource in b200.resources
            if "providers" not in resource["type"]
        )
    )
    assert_generated(ROOT / "tests/stored/aws-b200.urns", names)


def test_nodes_are_hardened_and_everything_is_tagged(b200):
    template = b200.inputs("LaunchTemplate")
    assert template["metadataOptions"]["httpTokens"] == "required"
    assert template["blockDeviceMappings"][0]["ebs"]["encrypted"] == "true"
    assert {each["resourceType"] for each in template["tagSpecifications"]} >= {"volume"}
    assert "PRIVATE KEY" not in b200.exported + base64.b64decode(template["userData"]).decode()
    untagged = {
        resource["type"].rpartition(":")[2]
        for resource in b200.resources
        if resource["type"].startswith("aws:")
        and resource["inputs"].get("tags", {}).get("kimi-cluster-stack") != "aws-b200"
    }
    # AWS has no tags on these.
    assert untagged == {
        "Route",
        "RouteTableAssociation",
        "RolePolicy",
        "RolePolicyAttachment",
        "Schedule",
    }


def test_row_4_a_launch_without_capacity_is_not_retried_for_long(b200):
    (provider,) = [r for r in b200.resources if r["urn"].endswith("providers:aws::kimi")]
    assert int(provider["inputs"]["maxRetries"]) <= 5
    for resource in (r for r in b200.resources if r["type"].startswith("aws:")):
        assert resource["provider"].startswith(provider["urn"])


def test_each_node_is_terminated_ttl_after_its_launch(b200):
    launches = [datetime.fromisoformat(each["outputs"]["time"]) for each in b200.of("CreationTime")]
    schedules = [each["inputs"] for each in b200.of("Schedule")]
    due = {f"at({launch + timedelta(hours=8):%Y-%m-%dT%H:%M:%S})" for launch in launches}
    assert {each["scheduleExpression"] for each in schedules} == due
    ended = [json.loads(each["target"]["input"])["InstanceIds"] for each in schedules]
    assert sorted(ended) == sorted([each["id"]] for each in b200.of("Instance"))


def test_changed_settings_touch_no_node(b200):
    before = b200.file.read_text()
    try:
        b200.edit(
            serve={"context": "1M", "runtime": "0.29.0"}, ssh={"authorized_keys": [PUBLIC_KEY]}
        )
        assert b200.changes() == set()
        b200.edit(ttl="12h", ssh={"allow_cidrs": ["203.0.113.0/24"]})
        changes = b200.changes()
        assert {"Schedule", "SecurityGroup", "Eip"} <= changes
        assert not {"Instance", "LaunchTemplate"} & changes
        b200.edit(replicas=2)
        steps = json.loads(b200.pulumi("preview", "--json").stdout)["steps"]
        nodes = [step for step in steps if ":Instance::" in step["urn"] and step["op"] != "same"]
        assert sorted((step["op"], step["urn"][-3:]) for step in nodes) == [
            ("create", "1-0"),
            ("create", "1-1"),
        ]
    finally:
        b200.file.write_text(before)


def test_a_wrong_property_or_enum_fails_the_providers_check(b200, provider_faults):
    resources = copy.deepcopy(b200.resources)
    (template,) = [r["inputs"] for r in resources if r["type"].endswith(":LaunchTemplate")]
    template["networkInterfaces"][1]["interfaceType"] = "efa_only"
    assert "efa_only" in provider_faults(resources)[0]
    template["networkInterfaces"][1]["cardIndex"] = 1
    with pytest.raises(Untranslatable, match="cardIndex"):
        provider_faults(resources)


def test_b200_is_applied_to_moto_and_destroyed_leaving_nothing(b200, tmp_path, provider_faults):
    with servers.moto() as url:
        ec2, iam, scheduler = (
            boto3.client(n, "us-west-2", endpoint_url=url) for n in ("ec2", "iam", "scheduler")
        )

        def existing():
            instances = [
                i for r in ec2.describe_instances()["Reservations"] for i in r["Instances"]
            ]
            gateways = ec2.describe_nat_gateways()["NatGateways"]
            return {
                "instances": [
                    i["InstanceType"] for i in instances if i["State"]["Name"] != "terminated"
                ],
                "gateways": [g for g in gateways if g["State"] != "deleted"],
                "vpcs": [vpc for vpc in ec2.describe_vpcs()["Vpcs"] if not vpc["IsDefault"]],
                "addresses": ec2.describe_addresses()["Addresses"],
                "templates": ec2.describe_launch_templates()["LaunchTemplates"],
                "keys": ec2.describe_key_pairs()["KeyPairs"],
                # moto adds an unencrypted volume of its own to each instance, and loses it.
                "volumes": [v for v in ec2.describe_volumes()["Volumes"] if v["Encrypted"]],
                "roles": iam.list_roles()["Roles"],
                "schedules": scheduler.list_schedules()["Schedules"],
            }

        # moto has no placement groups, and wants an AMI of its own.
        resources = [r for r in copy.deepcopy(b200.resources) if "PlacementGroup" not in r["type"]]
        (template,) = [r["inputs"] for r in resources if r["type"].endswith(":LaunchTemplate")]
        del template["placement"]
        template["imageId"] = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        terraform = Terraform(tmp_path, "aws", url)
        terraform.write(resources)
        terraform.tofu("apply", "-auto-approve")
        assert existing()["instances"] == ["p6-b200.48xlarge"] * 2
        assert all(existing().values())
        terraform.tofu("destroy", "-auto-approve")
        assert not any(existing().values())


def test_spot_replicas_in_own_subnet_behind_a_jump_host_with_existing_fsx(
    tmp_path, provider_faults
):
    stack = Recorded.create(
        tmp_path,
        "aws-b200",
        replicas=2,
        ttl="never",
        capacity={"type": "spot"},
        network={"subnet": "subnet-0123456789abcdef0"},
        ssh={"jump_host": "bastion"},
        storage={"fsx": {"id": "fs-0123456789abcdef0"}},
    ).up()
    assert provider_faults(stack.resources) == []
    once = {"spotInstanceType": "one-time", "instanceInterruptionBehavior": "terminate"}
    assert stack.inputs("LaunchTemplate")["instanceMarketOptions"]["spotOptions"] == once
    assert not stack.of("Vpc") + stack.of("Schedule") + stack.of("LustreFileSystem")
    inventory = stack.outputs["inventory"]
    assert [(n["replica"], n["rank"]) for n in inventory["nodes"]] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    assert all(
        n["host"] == n["address"] and n["jump_host"] == "bastion" for n in inventory["nodes"]
    )
    assert inventory["storage"]["kind"] == "lustre"


def test_direct_ssh_with_new_fsx(tmp_path, provider_faults):
    ssh, storage = {"allow_cidrs": "203.0.113.0/24"}, {"fsx": {"size_gb": 4800, "throughput": 1000}}
    stack = Recorded.create(tmp_path, "aws-b300", ssh=ssh, storage=storage).up()
    assert provider_faults(stack.resources) == []
    port = {"protocol": "tcp", "fromPort": 22, "toPort": 22, "cidrBlocks": ["203.0.113.0/24"]}
    assert stack.inputs("SecurityGroup")["ingress"][1:] == [port]
    assert not stack.of("NatGateway")
    inventory, (made,) = stack.outputs["inventory"], stack.of("LustreFileSystem")
    assert inventory["nodes"][0]["host"] == stack.of("Eip")[0]["outputs"]["publicIp"]
    assert inventory["storage"]["lustre_source"] == "{dnsName}@tcp:/{mountName}".format(
        **made["outputs"]
    )


@pytest.mark.parametrize("storage", [{"bucket": "our-weights"}, {"shared_path": "/mnt/team"}])
def test_gb200_with_storage_that_exists(tmp_path, provider_faults, storage):
    stack = Recorded.create(tmp_path, "aws-gb300", gpu="gb200", storage=storage).up()
    assert provider_faults(stack.resources) == []
    assert len(stack.of("Instance")) == 4
    assert set(storage.values()) <= set(stack.outputs["inventory"]["storage"].values())
    policies = [each["inputs"]["policy"] for each in stack.of("RolePolicy")]
    assert len(policies) == ("bucket" in storage)
    assert not any("Delete" in policy or '"*"' in policy for policy in policies)


def own_stack(folder, market, **reservation):
    stack = Recorded.create(folder, "aws-b200")
    shutil.copy(Path(__file__).with_name("own_program.py"), folder / "__main__.py")
    stack.env |= {"MARKET": market, "RESERVATION": json.dumps(reservation)}
    return stack


def test_row_2_a_block_waits_for_its_start_and_has_its_market_type(tmp_path, provider_faults):
    stack = own_stack(tmp_path, "capacity-block", state="scheduled").up()
    assert not stack.of("Instance")
    assert "again at 2027-01-04 11:30 UTC" in stack.outputs["inventory"]["waiting"]

    stack.env |= {"RESERVATION": '{"state": "active"}', "LATEST_AMI": "ami-02"}
    assert stack.changes() == {"Instance"}
    stack.up()
    assert provider_faults(stack.resources) == []
    template = stack.inputs("LaunchTemplate")
    assert template["imageId"] == "ami-01"
    for declared in (template, *(each["inputs"] for each in stack.of("Instance"))):
        assert declared["instanceMarketOptions"] == {"marketType": "capacity-block"}
    target = template["capacityReservationSpecification"]["capacityReservationTarget"]
    assert target == {"capacityReservationId": "cr-0123456789abcdef0"}
    assert not stack.of("PlacementGroup") + stack.of("CapacityBlockReservation")

    stack.env["LATEST_AMI"] = "ami-03"
    assert stack.changes() == set()


@pytest.mark.parametrize(
    ("held", "group", "market"),
    [
        ({}, None, None),
        (
            {"placement_group": "theirs", "interruptible": True},
            "theirs",
            {"marketType": "interruptible-capacity-reservation"},
        ),
    ],
)
def test_row_3_a_reservation_keeps_its_own_placement(
    tmp_path, provider_faults, held, group, market
):
    stack = own_stack(tmp_path, "reservation", state="active", **held).up()
    assert provider_faults(stack.resources) == []
    template = stack.inputs("LaunchTemplate")
    assert template["placement"].get("groupName") == group
    assert template.get("instanceMarketOptions") == market
    assert not stack.of("PlacementGroup")


def test_a_cluster_shares_the_protected_bucket_of_a_weights_stack(tmp_path, provider_faults):
    weights = Recorded.create(tmp_path, "weights").up()
    assert provider_faults(weights.resources) == []
    assert not weights.of("NatGateway") + weights.of("Instance")
    assert "protected" in run_down(weights)
    bucket = weights.outputs["storage"]["bucket"]

    # Not offline: the program asks moto for the zone, the cards and the AMI.
    with servers.moto() as url:
        image = boto3.client("ec2", "us-west-2", endpoint_url=url).describe_images(
            Owners=["amazon"], Filters=[{"Name": "architecture", "Values": ["x86_64"]}]
        )["Images"][0]["ImageId"]
        settings = {"storage": {"stack": "weights"}, "machine": {"image": image}}
        cluster = Recorded.create(tmp_path, "aws-b200", offline=False, **settings)
        cluster.env["AWS_ENDPOINT_URL"] = url
        cluster.up()
    assert provider_faults(cluster.resources) == []
    assert cluster.inputs("LaunchTemplate")["imageId"] == image
    assert cluster.outputs["inventory"]["storage"]["bucket"] == bucket
    assert any(bucket in each["inputs"]["policy"] for each in cluster.of("RolePolicy"))
    assert "$227.87 an hour" in cluster.said
    assert "local-state" in cluster.said


def run_down(stack):
    down = "kimi-cluster", "down", "--stack", stack.name, "--yes"
    return run(*down, cwd=stack.folder, env=stack.env, code=2).stderr
