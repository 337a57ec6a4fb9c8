"""
What each page of the manual takes for granted, and what its commands should leave. A command is run unless
ELSEWHERE says why not, so a new one that needs more than its page's stage has fails the test.
"""

from dataclasses import dataclass, field

# By a pattern for the command's start: the test that runs its like, or why none can.
ELSEWHERE = {
    "make( format| lint| test)?$": "it is what CI runs, or its counterpart",
    r"(\w+=\S+ )*make (unit-|e2e )": "it is a part of make test",
    "make (bench|sharing|striping|staging|knobs|endurance)": "it measures for minutes, and needs idle cores",
    "make demo": "test/e2e/tools/test_perf_scripts.py::test_the_demo_copies_competes",
    "make deb|apt install|bbdemo": "test/e2e/install/test_install.py::test_the_packages_run_the_demo",
    "make install": "test/e2e/install/test_install.py::test_a_prefix_gives_a_module",
    "systemctl": "it needs a booted systemd; test_install.py verifies the unit and runs its command line",
    "make kit|bbkit forge": "test/e2e/tools/test_kit.py::test_a_workload_is_replayed",
    "bbkit jaguar": "test/e2e/tools/test_kit.py::test_bursts_go_to_the_targets",
    "build/bin/bbkit aggregation": "test/e2e/tools/test_kit.py::test_aggregation_is_counted",
    "bbforward .* srun ": "test/e2e/slurm/test_slurm.py::test_a_user_starts_an_io_node_with_srun",
    ".*/differential ": "test/e2e/posix/test_differential.py::test_the_preload_is_like_a_local_directory",
    ".*pjdfstest": "it is fetched and built by cargo",
    "modprobe|echo .* >/(proc|sys)/|bbtarget .*--device 0000:": "test/vm/test_drive.py::test_data_is_flushed",
    "nvme connect": "test/vm/test_initiator.py::test_ext4_is_made",
}


@dataclass
class Stage:
    """Shell, with the functions of stage.sh. /mnt/given/PAGE.N is the page's Nth fenced block, from 0."""

    first: str = "small"
    before: dict[str, str] = field(default_factory=dict)  # the first command that starts so
    last: str = ""
    shows: tuple[str, ...] = ()  # patterns, for the lines of all the output
    user: str | None = None


MEMBERS = """
    for n in 1 2 3; do echo bb$n 127.0.0.1:742$((n - 1)); done >/tmp/cluster
    member() { bbtarget --device ram:64M --idle sleep --cluster /tmp/cluster --disable-cpumask-locks "$@"; }
    member --name bb1 &
    member --name bb2 -r /run/bb2 &
    member --name bb3 -r /run/bb3 &
    until [ "$(bbctl --all cluster | grep -cw up)" = 9 ]; do sleep 0.2; done
    bbrun --stripe-count 3 sh -c 'mkdir /bb/run; head -c 4M /dev/urandom | tee /tmp/x >/bb/run/checkpoint'
"""

STAGES = {
    "README.md": Stage("", user="nobody", shows=(" operating.md$", "^sim +nobody ")),
    "bbctl.md": Stage(
        "small; ln -s /var/tmp/spdk.sock /run/bb.sock", shows=('"cap_bytes_per_sec": 209715200',)
    ),
    "clients.md": Stage(
        "small; cp -r doc input",
        {"cc ": "cp $(grep -l '<bbio.h>' clients.md.*) hello.c", "./simulate": "bbrun rm /bb/out/result"},
        "./a.out; bbrun cat /bb/hello /bb/out/result; bbrun diff -r doc /bb/input; bbctl jobs",
        ("^hello$", "^simulated$", "^check .* 128 MiB +128 MiB ", r"^1234 +root +root +\d"),
    ),
    "cluster.md": Stage(
        "munge; drives; cp cluster.md.0 /etc/bbtarget/cluster",
        {
            "bbtarget --device /dev/nvme0n1 --listen": """
                drives
                etcd --data-dir /tmp/etcd 2>/tmp/etcd.log &
                eventually grep 'ready to serve' /tmp/etcd.log
            """,
            "bbctl policy": "drives; serve 'bbtarget --device /dev/nvme0n1 --auth none"
            " --cluster /etc/bbtarget/cluster --name bb1'",
        },
        "bbctl options",
        ("^bb1 +10.0.0.1:7420 +up", r"^bbctl: missed the target bb2 \(", "^lambda-ms +50$"),
    ),
    "fabric.md": Stage("", last="bbrun cp -r doc /bb", shows=(r"fabric tcp:lo \(rdm\)",)),
    "forwarding.md": Stage(
        """
        munge; mkdir /scratch/me/out
        printf '#!/bin/sh\\nbbforward -n 2 stat -f -c %%t /scratch/me/out\\n' | install /dev/stdin runs.sh
        """,
        {"bbrun": "export BBIO_NODE=0"},  # only the first of the two is there
        last="cat /lustre/scratch/out/result",
        shows=(f"^{b'bbfs'.hex()}$", "^simulated$"),
    ),
    "installing.md": Stage(shows=("^state +ready", "^OK +target")),
    "nvme-of.md": Stage(
        # A drive with room for the export, of which little is touched.
        """
        truncate -s 110G /dev/nvme0n1
        command='bbtarget --device /dev/nvme0n1 --listen 10.0.0.5:7420 --auth none'
        serve "$command"
        """,
        {"bbctl export": "exec 3>&1 >/tmp/printed", "spdk-rpc": "exec >&3"},
        """
        grep -F "   $(cat /tmp/printed)" doc/nvme-of.md
        serve "$command --json /etc/bbtarget.json"
        eventually sh -c 'bbctl exports | grep node7'
        bbctl exports
        """,
        ("^ +nvme connect ", "^scratch7 .* 100 GiB .*:node7$"),
    ),
    "operating.md": Stage(
        "munge; drives",
        {
            "bbtarget --device /dev/nvme0n1": "bbrun cp -r doc /bb; stop; mv /dev/nvme* /tmp; drives",
            "bbctl fsck": "bbctl reactors; stop; mv /tmp/nvme* /dev",
        },
        "diff -r doc /scratch/saved/files/doc",
        ("^ +0 +yes +yes +sleep +16 ",),
    ),
    "sharing.md": Stage(before={"bbctl tbf stop": "bbctl tbf"}, shows=("^slow .* 500$",)),
    "slurm-admin.md": Stage(
        "small; bbrun cp -r doc /bb/job-1234",
        last="bbrun test ! -e /bb/job-1234",
        shows=("^/job-1234 +root",),
    ),
    "space.md": Stage(shows=("^/climate +nobody ", "^/climate +0 B +2 TiB$")),
    "staging.md": Stage(
        "cp -r doc /scratch/me/input; mkdir /scratch/me/run",
        {"bbstage out": "bbrun mv /bb/job/input /bb/job/results"},
        "diff -r doc /scratch/me/results; cat /scratch/me/run/result",
        ("^simulated$",),
    ),
    "striping.md": Stage(
        MEMBERS,
        last="bbrun cmp /tmp/x /bb/run/checkpoint",
        shows=(r"^zone 0 \d+ bb", "^bb3 has left the cluster"),
    ),
    "watching.md": Stage(
        "small --device-speed 20M; busy 1234 1240",
        shows=("^Job 1234 ", "^job 1240 may connect again", "^bbtarget_up{"),
    ),
}
