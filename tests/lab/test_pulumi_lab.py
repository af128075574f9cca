"""The main job on lab nodes, through the real `pulumi` and `fab`. The tests run in order."""

import json
import os
import shutil
import signal
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from kimi_lab.lab import Lab
from kimi_lab.machine import LABS
from support import PUBLIC_KEY, edit_stack, run, run_json, servers
from support.lab import changed_steps

pytestmark = [pytest.mark.lab, pytest.mark.needs("pulumi")]
AWKWARD = ' it\'s "$HOME" `id` %h %% \\n \\\n; é\t🙂 '


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    base = tmp_path_factory.mktemp("team")
    (base / "state").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PULUMI_BACKEND_URL")
        run("kimi-cluster", "init", base / "project", "--backend", f"file://{base}/state")
        try:
            run(
                "pulumi",
                "config",
                "set",
                "--secret",
                "api_key",
                "--stack",
                "lab",
                cwd=base / "project",
                stdin="hunter2",
            )
            run("pulumi", "up", "--yes", "--stack", "lab", cwd=base / "project")
            yield base / "project"
        finally:
            for lab in Lab.owned_by(str(base / "project")):
                lab.remove()


def bootstrap(project, *flags, **options):
    return run_json("fab", "bootstrap", "--stack", "lab", *flags, cwd=project, **options)


def serve(project, **settings):
    edit_stack(project / "stacks/Pulumi.lab.yaml", serve=settings)


@contextmanager
def tunnel(project):
    command = "fab", "tunnel", "--stack", "lab", "--port", "0"
    with servers.background(*command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().split()[0].removesuffix("/v1")

        def get(path, key="hunter2"):
            request = urllib.request.Request(url + path, headers={"Authorization": f"Bearer {key}"})
            return json.load(urllib.request.urlopen(request))

        yield get


def processes_of(project):
    """The command lines of all that runs in the lab, by process id."""
    (lab,) = Lab.owned_by(str(project))
    lists = Path("/sys/fs/cgroup").glob(f"**/kimi-lab/{lab.id}/**/cgroup.procs")
    found = {}
    for process in {process for listed in lists for process in listed.read_text().split()}:
        with suppress(OSError):
            found[process] = Path(f"/proc/{process}/cmdline").read_text()
    return found


def engines(project):
    return {pid for pid, line in processes_of(project).items() if "python3\0/usr/bin/vllm" in line}


def test_a_stale_inventory_and_a_dry_run_change_nothing(project):
    actions = bootstrap(project, "--dry-run")["actions"]
    assert {"driver", "weights", "reboot", "start"} <= {action["step"] for action in actions}
    edit_stack(project / "stacks/Pulumi.lab.yaml", gpu="gb300", gpus=8)
    assert bootstrap(project, code=2)["findings"][0]["rule"] == "stale-inventory"
    edit_stack(project / "stacks/Pulumi.lab.yaml", gpu="b200", gpus=16)
    (lab,) = Lab.owned_by(str(project))
    assert not list(lab.folder.glob("*/changes/*/kimi-cluster"))


def test_a_rerun_finishes_what_a_killed_controller_began(project):
    command = "fab", "bootstrap", "--stack", "lab"
    with servers.background(*command, cwd=project, stderr=subprocess.PIPE, text=True) as first:
        next(line for line in first.stderr if "install docker.io" in line)
    report = bootstrap(project)
    assert report["ready"]
    assert {"driver", "reboot", "start"} <= changed_steps(report)
    assert "stand-in" in report["answers"][0]
    assert "@sha256:" in report["image"]


def test_a_second_bootstrap_changes_and_restarts_nothing(project):
    before = engines(project)
    assert len(before) == 2
    assert "changed: 0" in run("fab", "bootstrap", "--stack", "lab", cwd=project).stdout
    assert engines(project) == before


def test_a_new_context_restarts_the_ranks_and_does_nothing_else(project):
    before = engines(project)
    serve(project, context="64k")
    assert changed_steps(bootstrap(project)) == {"stop", "start"}
    assert len(engines(project) - before) == 2
    with tunnel(project) as get:
        assert get("/v1/models")["data"][0]["max_model_len"] == 65536
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get("/v1/models", key="wrong")
    assert not any("hunter2" in line for line in processes_of(project).values())


def test_a_colleagues_key_restarts_nothing(project):
    edit_stack(project / "stacks/Pulumi.lab.yaml", ssh={"authorized_keys": [PUBLIC_KEY]})
    assert changed_steps(bootstrap(project)) == {"access"}
    (lab,) = Lab.owned_by(str(project))
    files = list(lab.folder.glob("*/changes/home/ubuntu/.ssh/authorized_keys"))
    assert [PUBLIC_KEY in file.read_text() for file in files] == [True, True]


def test_the_engine_gets_exactly_the_plan_with_any_text_in_it(project):
    serve(
        project, extra_args=["--chat-template", AWKWARD], env={"NOTE": AWKWARD, "PATH": "/usr/bin"}
    )
    bootstrap(project)
    planned = run_json("fab", "plan", "--stack", "lab", cwd=project)["nodes"][0]
    with tunnel(project) as get:
        launch = get("/stand-in/launch")
    facts = {"<rank-0-address>": "10.89.0.10", "<own-address>": "10.89.0.10", "<interface>": "eth0"}
    assert launch["argv"] == [facts.get(word, word) for word in planned["argv"]]
    assert {name: facts.get(v, v) for name, v in planned["env"].items()}.items() <= launch[
        "env"
    ].items()
    assert (
        launch["env"]["NOTE"]
        == launch["argv"][launch["argv"].index("--chat-template") + 1]
        == AWKWARD
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash-rank-1", ["node-0-1, step ready: the rank died", "CUDA out of memory"]),
        ("nonsense", ["node-0-0, step ready: the server is up but answers wrongly"]),
    ],
)
def test_ready_means_a_right_answer_from_living_ranks(project, fault, words):
    serve(project, env={"STAND_IN_FAULT": fault})
    report = bootstrap(project, code=1)
    assert not report["ready"]
    assert all(word in report["error"] for word in words)


def test_a_second_user_with_an_empty_home_bootstraps_and_tears_down(project, tmp_path):
    serve(project)
    shutil.copytree(project, tmp_path / "clone", ignore=shutil.ignore_patterns(".venv"))
    (tmp_path / "home").mkdir()
    colleague = {"HOME": tmp_path / "home", "PULUMI_HOME": tmp_path / "home/.pulumi"}
    (lab,) = Lab.owned_by(str(project))
    assert bootstrap(tmp_path / "clone", env=colleague)["ready"]
    run("fab", "down", "--stack", "lab", cwd=tmp_path / "clone", env=colleague, code=2)
    assert len(engines(project)) == 2
    run("fab", "down", "--stack", "lab", "--yes", cwd=tmp_path / "clone", env=colleague)
    assert leftovers(lab.id) == []


def leftovers(lab_id):
    places = [
        LABS,
        Path("/run/netns"),
        *Path("/sys/fs/cgroup").glob("*/kimi-lab"),
        Path("/sys/fs/cgroup/kimi-lab"),
    ]
    return [path for place in places for path in place.glob(f"{lab_id}*")]


def test_the_demo_cleans_up_after_a_crash_and_after_ctrl_c(tmp_path):
    def labs():
        owners = LABS.glob("*/owner")
        return {note.parent.name for note in owners if note.read_text().startswith(str(tmp_path))}

    def demo_until_bootstrap(ending):
        options = {
            "cwd": tmp_path,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        with servers.background(
            "kimi-cluster", "demo", env={"HOME": str(tmp_path)}, **options
        ) as demo:
            next(line for line in demo.stderr if "reading facts" in line)
            running = labs()
            os.killpg(demo.pid, ending)
            return running, demo.communicate()[1]

    (crashed,), _ = demo_until_bootstrap(signal.SIGKILL)
    assert leftovers(crashed)
    (interrupted,), said = demo_until_bootstrap(signal.SIGINT)
    assert interrupted != crashed
    assert leftovers(crashed) == leftovers(interrupted) == []
    assert "Traceback" not in said


def test_the_demo_answers_as_a_stand_in_and_leaves_nothing(tmp_path):
    done = run("kimi-cluster", "demo", cwd=tmp_path, env={"HOME": tmp_path})
    assert "Canberra. [canned answer of the lab's stand-in engine" in done.stdout
    assert not [note for note in LABS.glob("*/owner") if str(tmp_path) in note.read_text()]
