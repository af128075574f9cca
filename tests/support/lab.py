"""Lab nodes as a user's own SSH hosts, with a home folder that holds the way to them."""

import shlex
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kimi_lab.lab import MIRRORS, Lab, address_of
from support import edit_stack, run, run_json


@dataclass
class Hosts:
    lab: Lab
    home: Path
    host_keys: list

    @property
    def stack(self):
        return self.home / "project/stacks/Pulumi.hosts.yaml"

    def task(self, *words, direct=True, json=True, env=None, **options):
        """With `direct`, fab runs on the lab's network, as it would in the hosts' own."""
        command = *(self.lab.enter if direct else ()), "fab", *words, "--stack", "hosts"
        options |= {"cwd": self.home / "project", "env": {"HOME": self.home} | (env or {})}
        return (run_json if json else run)(*command, **options)

    def shell(self, index, script, **options):
        keys = (
            "-i",
            self.home / ".ssh/id_ed25519",
            "-o",
            f"UserKnownHostsFile={self.home}/all_hosts",
        )
        login = *self.lab.enter, "ssh", "-F", "/dev/null", *keys, f"ubuntu@{address_of(index)}"
        return run(*login, f"sudo sh -c {shlex.quote(script)}", **options).stdout

    def trust_all(self):
        (self.home / ".ssh/known_hosts").write_text((self.home / "all_hosts").read_text())


@contextmanager
def lab_hosts(home, gpus, **settings):
    (home / ".ssh").mkdir()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / ".ssh/id_ed25519")
    run("kimi-cluster", "init", home / "project")
    lab = Lab.create(str(home))
    try:
        public = (home / ".ssh/id_ed25519.pub").read_text().strip()
        keys = [lab.add_node(f"host-{n}", n, gpu, public) for n, gpu in enumerate(gpus)]
        (home / "all_hosts").write_text(
            "".join(f"{address_of(n)} {k}\n" for n, k in enumerate(keys))
        )
        hosts = Hosts(lab, home, keys)
        edit_stack(hosts.stack, provider="ssh", ssh={"user": "ubuntu"}, mirrors=MIRRORS, **settings)
        yield hosts
    finally:
        lab.remove()


def changed_steps(report):
    return {step["step"] for step in report["steps"] if step["changed"]}
