"""Debian's own slurmctld, slurmd and munged, on loopback, with their state in a scratch folder."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import pytest
from hooks import install_scripts, settings_for

from bbperf.build import CHECKOUT
from bbperf.ports import reserve_port
from bbperf.process import Process, run, wait_until
from bbperf.target import Target

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: slurmd starts jobs as another user")

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={root}/lib/x86_64-linux-gnu/slurm-wlm
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
BurstBufferType=burst_buffer/lua
JobSubmitPlugins=lua
"""


class Slurm:
    def __init__(self, build, folder, stack):
        self.folder, self.root = folder, (build.root / "test/services/usr").resolve()
        self.env = {"SLURM_CONF": folder / "slurm.conf"}
        self.backing = folder / "pfs"
        self.backing.mkdir()
        self.backing.chmod(0o1777)

        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        munge_socket = folder / "munge.socket"
        files = [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed")]
        stack.enter_context(Process(["/usr/sbin/munged", "--foreground", f"--socket={munge_socket}", *files]))
        wait_until(lambda: run(["munge", "-n", "-S", munge_socket], check=False).returncode == 0, "munged")
        self.munge = {"BBIO_MUNGE_SOCKET": munge_socket}

        options = ["--backing", self.backing, "--auth", "munge", "--munge-socket", munge_socket]
        self.target = stack.enter_context(Target(build, *options, idle="sleep"))
        settings = settings_for(self.target)
        settings["helper"] = f"BBIO_MUNGE_SOCKET={munge_socket} {settings['helper']}"
        install_scripts(
            build, folder, **settings, squeue=f"SLURM_CONF={folder}/slurm.conf {self.root}/bin/squeue"
        )

        ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(2)]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, root=self.root, ports=ports))
        (folder / "burst_buffer.conf").write_text("Flags=TeardownFailure\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # They listen on the address of the host's name, and all that they start ends with their namespace.
        alone = ["unshare", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c"]
        alone += ['hostname localhost; "$@" & wait $!', "sh"]
        self.daemons = [
            stack.enter_context(Process([*alone, *words, "-D"], env=self.env))
            for words in (
                [self.root / "sbin/slurmctld"],
                [self.root / "sbin/slurmd", "-d", self.root / "sbin/slurmstepd"],
            )
        ]

        def node_is_idle():
            for daemon in self.daemons:
                if daemon.returncode is not None:
                    raise daemon.failure("ended")
            return self.command("sinfo", "-h", "-o", "%T", check=False).stdout == "idle\n"

        self.wait(node_is_idle, "the node to be idle")

    def command(self, name, *words, **how):
        return run([self.root / "bin" / name, *words], env=self.env | self.munge, cwd=self.backing, **how)

    def submit(self, text, *options, check=True):
        script = f"#!/bin/bash -e\n{text}".replace("PFS", str(self.backing))
        return self.command("sbatch", "--parsable", *options, input=script, user="nobody", check=check)

    def wait(self, condition, what):
        def holds():
            assert not re.search("(setup|data_in) for JobId=.* failed", self.daemons[0].stderr)
            return condition()

        try:
            return wait_until(holds, what, 120)
        except Exception as error:
            error.add_note("\n".join(each.stderr[-1500:] for each in self.daemons))
            error.add_note(self.command("scontrol", "show", "jobs", check=False).stdout)
            raise

    def await_teardown(self, job):
        self.wait(lambda: (self.backing / f"slurm-{job}.out").exists(), "the job to run")
        self.wait(lambda: not self.target.jobs().get(job, {}).get("registered"), "its teardown")

    def run(self, script):
        return self.target.run(script, env=self.munge, user="nobody").stdout


@pytest.fixture(scope="module")
def slurm(build):
    with tempfile.TemporaryDirectory(prefix="bb-slurm-") as folder, contextlib.ExitStack() as stack:
        os.chmod(folder, 0o755)
        yield Slurm(build, Path(folder), stack)


def test_a_batch_job_stages_in_and_out_and_leaves_the_buffer_empty(slurm):
    (slurm.backing / "in put").mkdir()
    (slurm.backing / "in put/data").write_text("hello\n" * 100_000)
    free = slurm.target.status()["free_bytes"]
    job = slurm.submit(
        """#SBATCH --account=climate
#DW jobdw access_mode=striped capacity=.5GB type=scratch
#DW stage_in destination=$DW_JOB_STRIPED/in type=directory source="PFS/in put"
#BB_LUA stage_out source=out destination=PFS/result-%j

mkdir $DW_JOB_STRIPED/out
tr a-z A-Z <$DW_JOB_STRIPED/in/data >$DW_JOB_STRIPED/out/data
until [ -e PFS/go ]; do sleep 0.1; done
"""
    ).stdout.strip()
    slurm.wait((slurm.backing / f"slurm-{job}.out").exists, "the job to run")
    true = {"user": "nobody", "owner_uid": 65534, "size": 1, "account": "climate"}
    assert slurm.target.jobs()[job].items() >= true.items()
    quotas = slurm.target.rpc("bbtarget_get_quotas")
    assert [each["limit_bytes"] for each in quotas if each.get("directory") == f"/job-{job}"] == [500_000_000]
    assert "FREE" in slurm.command("scontrol", "show", "bbstat").stdout
    (slurm.backing / "go").touch()
    slurm.await_teardown(job)
    assert (slurm.backing / f"slurm-{job}.out").read_text() == ""
    result = slurm.backing / f"result-{job}/data"
    assert (result.read_text(), result.owner()) == ("HELLO\n" * 100_000, "nobody")
    assert slurm.run("ls -A /bb") == ""
    slurm.wait(lambda: slurm.target.status()["free_bytes"] == free, "the space to return")


def test_a_bad_directive_is_rejected_at_submission(slurm):
    refused = slurm.submit("#DW jobdw capacity=1G\n#DW stage_in source=PFS/a\ntrue\n", check=False)
    assert refused.returncode != 0
    assert "line 3: #DW stage_in" in refused.stderr and "destination= is missing" in refused.stderr


def test_directives_of_roots_are_rejected_at_submission(slurm):
    refused = slurm.command("sbatch", input="#!/bin/sh\n#DW jobdw capacity=1M\ntrue\n", check=False)
    assert refused.returncode != 0 and "root's jobs get no buffer" in refused.stderr
    slurm.command("sbatch", "--test-only", input="#!/bin/sh\ntrue\n")


def test_directives_in_a_file_with_crlf_and_a_failed_stage_out(slurm):
    (slurm.backing / "shut").mkdir(0o755)
    directives = slurm.folder / "directives"
    text = f"#DW jobdw capacity=1m\r\n#DW stage_out source=x destination={slurm.backing}/shut/x\r\n"
    directives.write_bytes(text.encode())
    job = slurm.submit("echo precious >$DW_JOB_STRIPED/x\n", f"--bbf={directives}").stdout.strip()
    slurm.await_teardown(job)
    assert "Permission denied" in slurm.command("scontrol", "show", "job", job).stdout
    assert slurm.run(f"cat /bb/job-{job}/x; rm -r /bb/job-{job}") == "precious\n"


def test_each_task_of_an_array_has_a_buffer_from_the_command_line_and_a_hurried_end_drops_it(slurm):
    script = "#DW stage_out source=x destination=PFS/task-%a\necho $SLURM_ARRAY_TASK_ID >$BB_JOB_DIR/x\n"
    script += "[ $SLURM_ARRAY_TASK_ID = 1 ] || { touch PFS/waiting; sleep 600; }\n"
    job = slurm.submit(script, "--array=1-2", "--bb=#DW jobdw capacity=1M").stdout.strip()
    slurm.wait(lambda: all((slurm.backing / name).exists() for name in ("task-1", "waiting")), "the tasks")
    slurm.command("scancel", "--hurry", f"{job}_2")
    slurm.wait(lambda: slurm.run("ls /bb") == "", "both buffers to go")
    assert (slurm.backing / "task-1").read_text() == "1\n" and not (slurm.backing / "task-2").exists()


def test_a_user_starts_an_io_node_with_srun_beside_the_job_s_own_step(slurm):
    slurm.submit(
        f"""PATH={slurm.target.build.root}/bin:{slurm.root}/bin:$PATH
trap 'touch PFS/forwarding-ended' EXIT
bbforward -n 1 --auth munge --backing PFS srun -n 2 -w {{compute-nodes}} sh -c 'stat -f -c %t . >>types'
""",
        "--ntasks=2",
        "--output=forwarding.out",
    )
    slurm.wait((slurm.backing / "forwarding-ended").exists, "the job")
    assert (slurm.backing / "forwarding.out").read_text() == ""
    assert (slurm.backing / "types").read_text().split() == [b"bbfs".hex()] * 2


def test_the_manuals_job_script(slurm):
    script = re.search(r"(?s)```bash\n#!/bin/bash\n(.*?)```", (CHECKOUT / "doc/slurm.md").read_text())[1]
    (slurm.backing / "input").write_text("in\n")
    (slurm.backing / "simulate").write_text('#!/bin/sh\ncp "$1" "$2/result"\n')
    (slurm.backing / "simulate").chmod(0o755)
    # srun would listen beyond loopback.
    job = slurm.submit(script.replace("/pfs/alice", "PFS").replace("srun ", "")).stdout.strip()
    slurm.await_teardown(job)
    assert (slurm.backing / f"run-{job}/result").read_text() == "in\n"
