"""Brings every node to serving. Repeats safely."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kimi_bootstrap.graph import Observer, Step, run_steps
from kimi_bootstrap.hosts import Host
from kimi_bootstrap.images import Images
from kimi_bootstrap.replica import Replica
from kimi_bootstrap.sources import Secrets, hub_of, location_of
from kimi_bootstrap.staging import Staging
from kimi_bootstrap.steps import nvidia
from kimi_bootstrap.survey import Member, survey
from kimi_node.action import NodeError, Report
from kimi_node.engine import Engine, ModelMount
from kimi_node.gpus import AwaitGpus
from kimi_node.kernels import cache_key
from kimi_node.readiness import Question
from kimi_planner.inventory import Inventory
from kimi_planner.recipe import ENGINE_PORT, Rank, Recipe

Work = Callable[[Member, Report], bool]
Steps = dict[Member, Step]


@dataclass(frozen=True)
class Options:
    verify: bool = False
    restart: bool = False


class Bootstrap:
    """Made from hosts whose facts have been read. Making it changes nothing, and may refuse."""

    def __init__(
        self,
        hosts: Sequence[Host],
        recipe: Recipe,
        inventory: Inventory,
        secrets: Secrets,
        options: Options,
    ) -> None:
        self._recipe, self._secrets = recipe, secrets
        self._steps: list[Step] = []
        cluster, settings = recipe.cluster, recipe.cluster.settings
        self.members = survey(hosts, cluster, inventory)
        mirrors = inventory.mirrors_with(settings.mirrors)
        store = location_of(inventory.storage, secrets) if inventory.storage else None
        self._preparations = ["aiter"] * (cluster.gpu.vendor == "amd")
        self._preparations += ["quark"] * (settings.serve.checkpoint == "quark")
        self.images = Images(self.members, recipe.image(mirrors.registry), self._preparations)
        hub, adopt = hub_of(mirrors.hub, secrets), settings.storage.adopt
        self.staging = Staging(self.members, recipe.models, hub, store, adopt, options.verify)
        ready, url = settings.serve.ready, f"http://127.0.0.1:{ENGINE_PORT}"
        seconds, most = ready.timeout.total_seconds(), min(4096, recipe.context // 2)
        question = Question(url, recipe.served_name, ready.question, ready.answer, seconds, most)
        self.replicas = [
            Replica(
                [member for member in self.members if member.host.node.replica == index],
                self._engine_of,
                question,
                store,
                options.restart,
            )
            for index in range(cluster.replicas)
        ]

    def disturbances(self) -> list[str]:
        """What the owner of the hosts has to agree to, one line a host."""
        totals = ((member.host.name, member.plan.total) for member in self.members)
        return [
            f"{name}: {', '.join(total.disturbs + ['reboot'] * total.reboot)}"
            for name, total in totals
            if total.disturbs or total.reboot
        ]

    def rehearse(self, member: Member) -> list[tuple[str, str]]:
        """The (step, action) pairs that a run would perform on a node, as far as they are known."""
        changes = member.plan.changes.items()
        lines = [(step, action.describe()) for step, change in changes for action in change.actions]
        if not self.images.is_running(member):
            lines.append(("image", f"docker pull {self.images.reference}"))
        if not self.staging.is_done:
            lines += [
                ("weights", f"stage {m.repository}@{m.revision}") for m in self._recipe.models
            ]
        lines += [("reboot", "systemctl reboot")] * member.plan.total.reboot
        is_known = self.staging.is_done and all(map(self.images.is_running, self.members))
        if not is_known or self._replica(member).restarts:
            lines.append(("start", shlex.join(["vllm", "serve", *self._rank(member).argv])))
        return lines

    def run(self, observer: Observer) -> None:
        members, staging, each = self.members, self.staging, self._on_each
        self._host_step("access")
        packages = self._host_step("packages")
        disk, tools = self._host_step("disk", packages), self._host_step("tools", packages)
        # Docker goes before the driver: both need apt, and the image needs only Docker.
        docker = self._host_step("docker", packages)
        driver = self._host_step("driver", docker)
        image = each("image", self.images.pull, own=[docker])
        digest = each("digest", self.images.agree, own=[image], after=[image[members[0]]])
        # Every node is ready before any begins, so that none waits long for a peer.
        manifest = self._once("manifest", staging.find_manifests, [*disk.values(), *tools.values()])
        weights = each("weights", self._restarting(staging.fetch), after=[manifest])
        # After the downloads, so that a reboot interrupts neither its own nor a peer's.
        reboot = each("reboot", self._restarting(self._reboot), own=[driver, digest, weights])
        gpus = each("gpus", self._await_gpus, own=[reboot], after=[*driver.values()])
        stop = each("stop", lambda m, r: self._replica(m).stop(m, r), after=[*gpus.values()])
        start = each("start", lambda m, r: self._replica(m).start(m, r), after=[*stop.values()])
        ready = each("ready", lambda m, r: self._replica(m).await_answer(m, r), own=[start])
        if staging.store:
            self._once("share", partial(_optional, staging.share), [start[staging.lead]])
            each("kernels", self._share_kernels, after=[*ready.values()])
        run_steps(self._steps, observer)

    def _on_each(
        self, name: str, work: Work, own: Sequence[Steps] = (), after: Sequence[Step] = ()
    ) -> Steps:
        """A step on every node, after that node's `own` steps and all those in `after`."""
        steps = {
            m: Step(m.host.name, name, partial(work, m), [*(s[m] for s in own), *after])
            for m in self.members
        }
        self._steps += steps.values()
        return steps

    def _once(self, name: str, work: Callable[[Report], bool], after: Sequence[Step]) -> Step:
        self._steps.append(Step(self.staging.lead.host.name, name, work, after))
        return self._steps[-1]

    def _host_step(self, name: str, *own: Steps) -> Steps:
        def work(member: Member, report: Report) -> bool:
            actions = member.plan.changes[name].actions
            if actions:
                member.host.job(name, actions, report)
            return bool(actions)

        return self._on_each(
            name, self._restarting(work) if name in ("docker", "driver") else work, own
        )

    def _restarting(self, work: Work) -> Work:
        """A change by this step makes the node's replica start afresh."""

        def noted(member: Member, report: Report) -> bool:
            changed = work(member, report)
            if changed:
                self._replica(member).must_restart = True
            return changed

        return noted

    @staticmethod
    def _reboot(member: Member, report: Report) -> bool:
        if member.plan.total.reboot:
            member.host.reboot(report)
        return member.plan.total.reboot

    def _await_gpus(self, member: Member, report: Report) -> bool:
        gpu = self._recipe.cluster.gpu
        if not member.host.facts.running_engine or member.plan.changes["driver"].actions:
            imex = nvidia.start_imex() if gpu.link == "nvl" else []
            member.host.job("gpus", [*imex, AwaitGpus(gpu.vendor)], report, stoppable=True)
        return False

    def _share_kernels(self, member: Member, report: Report) -> bool:
        return _optional(partial(self._replica(member).share_kernels, member), report)

    def _replica(self, member: Member) -> Replica:
        return self.replicas[member.host.node.replica]

    def _rank(self, member: Member) -> Rank:
        return self._recipe.rank(member.host.node.replica, member.host.node.rank, member.link)

    def _engine_of(self, member: Member) -> Engine:
        cluster, rank = self._recipe.cluster, self._rank(member)
        return Engine(
            image=self.images.reference,
            pinned_image=self.images.pinned,
            vendor=cluster.gpu.vendor,
            rdma=cluster.nodes_per_replica > 1,
            data_folder=member.plan.data_folder,
            models=[
                ModelMount(model.repository, self.staging.commit(model), model.path)
                for model in self._recipe.models
            ],
            cache_key=cache_key(self.images.pinned, cluster.gpu.key, rank.rank),
            preparations=self._preparations,
            env=rank.env,
            argv=rank.argv,
            api_key=self._secrets.api_key,
        )


def _optional(work: Callable[[Report], bool], report: Report) -> bool:
    """Filling shared storage helps the next cluster. This one serves without it."""
    try:
        return work(report)
    except NodeError as error:
        report(warning=str(error))
        return False
