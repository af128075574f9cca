"""The steps that start one replica's ranks together, and wait for its answer."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kimi_bootstrap.survey import Member
from kimi_node.action import Action, Report
from kimi_node.engine import Engine, StartEngine, StopEngine
from kimi_node.kernels import RestoreKernels, ShareKernels
from kimi_node.readiness import AwaitEngine, Question
from kimi_node.weights.stores import Location


@dataclass(eq=False)
class Replica:
    members: Sequence[Member]
    # Called only once the image's digest and the weights' commits are known.
    engine_of: Callable[[Member], Engine]
    question: Question
    store: Location | None
    # Something beneath the ranks has changed, or the operator asked for it.
    must_restart: bool = False
    answer: str | None = None
    _answered: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def restarts(self) -> bool:
        return self.must_restart or not all(map(self._is_current, self.members))

    def _is_current(self, member: Member) -> bool:
        running = member.host.facts.running_engine
        wanted = self.engine_of(member).fingerprint()
        return running is not None and running.fingerprint == wanted

    def stop(self, member: Member, report: Report) -> bool:
        """All ranks stop before any starts, or a new rank could join an old one."""
        if not (self.restarts and member.host.facts.running_engine):
            return False
        member.host.job("stop", [StopEngine()], report)
        return True

    def start(self, member: Member, report: Report) -> bool:
        if self.restarts:
            engine = self.engine_of(member)
            restore = RestoreKernels(engine.data_folder, engine.cache_key, self.store)
            actions: list[Action] = [restore, StartEngine(engine)]
            member.host.job("start", actions, report)
        return self.restarts

    def await_answer(self, member: Member, report: Report) -> bool:
        connection = member.host.connection
        if member is self.members[0]:
            self.answer = connection.perform(AwaitEngine(self.question), report)
            self._answered.set()
        else:
            connection.perform(AwaitEngine(None), report, until=self._answered)
        return False

    def share_kernels(self, member: Member, report: Report) -> bool:
        if self.store and self.restarts:
            engine = self.engine_of(member)
            share = ShareKernels(engine.data_folder, engine.cache_key, self.store)
            return bool(member.host.job("share-kernels", [share], report, stoppable=True))
        return False
