"""Every rank runs one digest, although a tag can move between two pulls."""

from types import SimpleNamespace

from kimi_bootstrap.images import Images
from kimi_node.engine import Installed

TAG = "vllm/vllm-openai:v0.29.0"
OLD, NEW = "vllm/vllm-openai@sha256:old", "vllm/vllm-openai@sha256:new"


class StandInMember:
    """A node whose registry resolves the tag to `digest`."""

    def __init__(self, digest, ran=None):
        engine = Installed("fingerprint", False, TAG, ran, []) if ran else None
        self.digest, self.pulls = digest, []
        self.host = SimpleNamespace(
            facts=SimpleNamespace(engine=engine, running_engine=None), job=self.job
        )

    def job(self, name, actions, report, stoppable):
        self.pulls.append(actions[0].reference)
        return {"id": "sha256:id", "digests": [self.digest], "pulled": True}


def pull_everywhere(members):
    images = Images(members, TAG, [])
    for step in (images.pull, images.agree):
        for member in members:
            step(member, print)
    return images.pinned, [member.pulls for member in members]


def test_a_node_that_got_another_digest_pulls_the_first_nodes():
    assert pull_everywhere([StandInMember(OLD), StandInMember(NEW)]) == (OLD, [[TAG], [TAG, OLD]])


def test_a_new_node_gets_the_digest_that_the_cluster_has_run():
    members = [StandInMember(NEW), StandInMember(NEW, ran=OLD)]
    assert pull_everywhere(members) == (OLD, [[OLD], [OLD]])
