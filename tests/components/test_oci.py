"""OCI stacks on the real Pulumi engine, judged by the real Terraform provider."""

import base64
import copy

import pytest

from support import ROOT, assert_generated
from support.recorded import FILLED, Recorded
from support.terraform import Untranslatable

pytestmark = [pytest.mark.slow, pytest.mark.needs("pulumi")]


def test_mi355x_goes_up_in_a_compute_cluster_stays_and_goes_down(tmp_path, provider_faults):
    stack = Recorded.create(tmp_path, "oci-mi355x", storage={"stack": "weights"}).up()
    assert provider_faults(stack.resources, "oci") == []
    instance = stack.inputs("Instance")
    assert instance["shape"] == "BM.GPU.MI355X-v1.8"
    assert instance["computeClusterId"] == stack.of("ComputeCluster")[0]["id"]
    plugins = {
        each["name"]: each["desiredState"] for each in instance["agentConfig"]["pluginsConfigs"]
    }
    assert plugins["Compute HPC RDMA Auto-Configuration"] == "ENABLED"
    assert b"-I INPUT -s 10.73.0.0/16 -j ACCEPT" in base64.b64decode(
        instance["metadata"]["user_data"]
    )
    rules = [each["inputs"] for each in stack.of("NetworkSecurityGroupSecurityRule")]
    sources = {rule["source"] for rule in rules if rule["direction"] == "INGRESS"}
    assert sources == {stack.of("NetworkSecurityGroup")[0]["id"], "203.0.113.7/32"}
    assert stack.inputs("Subnet")["securityListIds"] == [stack.of("SecurityList")[0]["id"]]
    assert "storage_url" in stack.outputs
    assert "-fullPath" not in stack.exported, "the bucket's URL must be encrypted in the state"
    names = sorted(f"{r['urn']}\n" for r in stack.resources if "providers" not in r["type"])
    assert_generated(ROOT / "tests/stored/oci-mi355x.urns", "".join(names))

    broken = copy.deepcopy(stack.resources)
    (wrong,) = [r["inputs"] for r in broken if r["type"].endswith(":Instance")]
    wrong["sourceDetails"]["sourceType"] = "picture"
    assert "picture" in provider_faults(broken, "oci")[0]
    wrong["sourceDetails"]["imageId"] = "the spelling of an instance configuration"
    with pytest.raises(Untranslatable):
        provider_faults(broken, "oci")

    stack.edit(serve={"context": "1M"})
    assert stack.changes() == set()
    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.refresh()
    assert stack.resources == []


@pytest.mark.parametrize(
    ("gpu", "shape", "size"), [("gb300", "GB300.4", 2), ("gb200", "GB200.4", 4)]
)
def test_grace_hosts_come_from_a_memory_cluster(tmp_path, provider_faults, gpu, shape, size):
    stack = Recorded.create(tmp_path, "oci-gb300", gpu=gpu).up()
    assert provider_faults(stack.resources, "oci") == []
    assert not stack.of("Instance")
    assert stack.inputs("ComputeGpuMemoryCluster")["size"] == str(size)
    details = stack.inputs("InstanceConfiguration")["instanceDetails"]["launchDetails"]
    assert details["shape"] == f"BM.GPU.{shape}"
    assert len({node["address"] for node in stack.outputs["inventory"]["nodes"]}) == size


@pytest.mark.parametrize(("gpu", "nodes"), [("b200", 2), ("b300", 1)])
def test_an_imported_image_in_own_subnet_with_own_bucket(tmp_path, provider_faults, gpu, nodes):
    stack = Recorded.create(
        tmp_path,
        "oci-mi355x",
        gpu=gpu,
        machine={"image": "https://objectstorage.example/image"},
        network={"subnet": "ocid1.subnet.oc1..a"},
        storage={"bucket": "our-weights"},
    ).up()
    assert provider_faults(stack.resources, "oci") == []
    images = [each["inputs"]["sourceDetails"]["sourceId"] for each in stack.of("Instance")]
    assert images == [stack.of("Image")[0]["id"]] * nodes
    assert stack.inputs("Preauthrequest")["bucket"] == "our-weights"
    assert not stack.of("Vcn")


def test_a_weights_stack_is_a_protected_private_bucket(tmp_path, provider_faults):
    settings = {"provider": "oci", "oci:region": "us-chicago-1", "oracle": FILLED["oci"]["oracle"]}
    stack = Recorded.create(tmp_path, "weights", **settings).up()
    assert provider_faults(stack.resources, "oci") == []
    assert stack.of("Bucket")[0]["protect"]
    assert stack.inputs("Bucket")["accessType"] == "NoPublicAccess"
