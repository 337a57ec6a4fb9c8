"""The commands, as data: most stand for one RPC method, and each argument for one of its parameters."""

import json
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import bdevs, exports, fsck, quotas, views
from .rpc import Client
from .units import parse_count, parse_number, parse_size, parse_switch


@dataclass(frozen=True)
class Argument:
    word: str  # an option, or what the help calls a positional argument
    key: str  # of the RPC parameter
    help: str
    parse: Callable[[str], Any] = str
    choices: Sequence[str] | None = None
    optional: bool = False  # for a positional argument
    joined: bool = False  # it takes all the words that are left, if any, as one text
    many: bool = False  # it takes one word or more, as a list
    required: bool = False  # for an option
    flag: bool = False  # an option that takes no value
    metavar: str | None = None


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    # A function makes the calls itself. None: the arguments `method` and `params` say.
    method: str | Callable[[Client, dict[str, Any]], Any] | None
    arguments: Sequence[Argument] = ()
    examples: Sequence[str] = ()
    view: Callable[[Any], str] | None = None  # None: it prints nothing when it succeeds
    # The method and view for when no argument is given.
    query: tuple[str, Callable[[Any], str]] | None = None
    # Options that change nothing by themselves; with this set, one of the others must be given.
    selectors: Sequence[str] | None = None


def parse_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ArgumentTypeError(f"'{text}' is not a JSON object such as '{{\"policy\": \"fifo\"}}'")
    return value


JOB_ID = Argument("ID", "id", "the job's id")
RATES = (
    Argument("--floor", "floor_bytes_per_sec", "the bandwidth that it is sure of; 0 clears it", parse_size),
    Argument("--cap", "cap_bytes_per_sec", "the most bandwidth that it gets; 0 clears it", parse_size),
    Argument("--floor-iops", "floor_ios_per_sec", "operations a second that it is sure of", parse_count),
    Argument("--cap-iops", "cap_ios_per_sec", "the most operations a second; 0 clears it", parse_count),
    Argument("--burst-ms", "burst_ms", "how much of its caps it may save up while idle", parse_count),
)
BDEV_NAME = Argument("NAME", "name", "the bdev's name", exports.parse_name)
BDEV = (
    Argument("--size", "size_bytes", "its size; else all of the file or base", parse_size, metavar="SIZE"),
    Argument("--job", "job", "the job that its I/O counts to (NAME)", metavar="ID"),
    Argument("--path", "path", "its file, from the store's root (/NAME.img)", metavar="PATH"),
    Argument("--base", "base", "a bdev to stand on in place of a file", metavar="BDEV"),
    Argument("--offset", "offset_bytes", "where on the base it starts (0)", parse_size, metavar="SIZE"),
)

COMMANDS = (
    Command(
        "status",
        "show the target's address, devices, space and clients",
        "bbtarget_get_status",
        view=views.status,
    ),
    Command(
        "policy",
        "show the sharing policy, or change it",
        "fairshare_set_policy",
        [
            Argument(
                "POLICY",
                "policy",
                "fifo, gift, tbf, or levels such as job-fair, size-fair or user-then-size-fair",
                optional=True,
            )
        ],
        examples=["", "user-then-size-fair"],
        query=("fairshare_get_policy", views.policy),
    ),
    Command("jobs", "list the jobs, with their shares and counters", "fairshare_get_jobs", view=views.jobs),
    Command(
        "set-job",
        "register a job, or overrule what its clients say",
        "fairshare_set_job",
        [
            JOB_ID,
            Argument("--user", "user", "the user that it is scheduled under"),
            Argument("--group", "group", "the group that it is scheduled under"),
            Argument("--account", "account", "the account that it is scheduled under"),
            Argument("--owner-uid", "owner_uid", "the only uid that may use the id", parse_count),
            Argument("--size", "size", "its node count", parse_count),
            Argument("--priority", "priority", "its weight under a priority policy", parse_count),
            *RATES,
        ],
        examples=["1234 --user alice --size 64", "1234 --cap 200MiB/s"],
    ),
    Command(
        "delete-job", "forget what set-job said of a job", "fairshare_delete_job", [JOB_ID], examples=["1234"]
    ),
    Command(
        "limits",
        "list the users, groups and accounts that have settings",
        "fairshare_get_limits",
        view=views.limits,
    ),
    Command(
        "set-limit",
        "give a user, group or account a weight, a floor or a cap",
        "fairshare_set_limit",
        [
            Argument("LEVEL", "level", "user, group or account", choices=("user", "group", "account")),
            Argument("NAME", "name", "its name"),
            Argument("--weight", "weight", "its weight among its siblings", parse_number),
            *RATES,
        ],
        examples=["user alice --cap 1GB/s", "group physics --weight 3"],
        selectors=(),
    ),
    Command("options", "show the scheduler's options", "fairshare_get_options", view=views.options),
    Command(
        "set-options",
        "change the scheduler's options",
        "fairshare_set_options",
        [
            Argument("--lambda-ms", "lambda_ms", "how often targets compare what they served", parse_count),
            Argument("--pick", "pick", "how the next job is chosen", choices=("tags", "random")),
            Argument(
                "--job-timeout-sec",
                "job_timeout_sec",
                "how long a job stays listed after it ends",
                parse_count,
            ),
            Argument(
                "--claim-percent",
                "claim_percent",
                "how much of the capacity jobs may claim as floors",
                parse_count,
            ),
            Argument("--tbf-spare", "tbf_spare", "whether tbf shares out spare bandwidth", parse_switch),
        ],
        examples=["--pick random"],
        selectors=(),
    ),
    Command(
        "tbf",
        "list the token bucket rules, or start, change or stop one, in Lustre's syntax",
        "fairshare_set_tbf_rule",
        [
            Argument(
                "RULE",
                "rule",
                "start NAME EXPR [rate=N] [rank=NAME] [realtime=1], "
                "change NAME [rate=N] [rank=NAME], or stop NAME",
                joined=True,
            )
        ],
        examples=["", "start slow 'jobid={dd.* 1234}&opcode={ost_write}' rate=100", "stop slow"],
        query=("fairshare_get_tbf_rules", views.rules),
    ),
    Command(
        "costs", "show what the scheduler charges for device time", "fairshare_get_costs", view=views.costs
    ),
    Command(
        "set-costs",
        "fix a cost; 0 lets the scheduler measure it again",
        "fairshare_set_costs",
        [
            Argument("--read", "read_bytes_per_sec", "the rate at which reads are charged", parse_size),
            Argument("--write", "write_bytes_per_sec", "the rate at which writes are charged", parse_size),
            Argument("--read-op-ns", "read_op_ns", "the charge for each read", parse_count),
            Argument("--write-op-ns", "write_op_ns", "the charge for each write", parse_count),
            Argument("--meta-op-ns", "meta_op_ns", "the charge for each metadata operation", parse_count),
        ],
        examples=["--write 2GB/s --write-op-ns 10000"],
        selectors=(),
    ),
    Command(
        "reactors",
        "list the reactors, with their settings and load",
        "bbtarget_get_reactors",
        view=views.reactors,
    ),
    Command(
        "set-reactor",
        "tune one reactor, or all",
        "bbtarget_set_reactor",
        [
            Argument("--core", "core", "the reactor's core; all if left out", parse_count),
            Argument("--batch", "batch", "the most requests that one poll starts", parse_count),
            Argument("--budget-us", "budget_us", "the device time in flight; 0 is automatic", parse_count),
            Argument("--idle", "idle", "what it does when it has no work", choices=("spin", "sleep")),
        ],
        examples=["--idle sleep", "--core 1 --batch 16"],
        selectors=["--core"],
    ),
    Command(
        "set-device-speed",
        "change the imitated speed of a target that was started with --device-speed",
        "bbtarget_set_device_speed",
        [Argument("SPEED", "speed", "RATE[,write=RATE][,op=TIME][,flush=TIME]")],
        examples=["400MiB/s,op=20us"],
    ),
    Command(
        "export",
        "give one NVMe-oF host a namespace, and print the command that connects to it",
        exports.create,
        [
            BDEV_NAME,
            Argument("--host", "host", "the host's NQN", exports.parse_nqn, required=True, metavar="NQN"),
            *BDEV,
            Argument("--transport", "transport", "the transport (tcp)", choices=("tcp", "rdma")),
            Argument(
                "--listen",
                "listen",
                f"where the host connects (the target's address, port {exports.DEFAULT_PORT})",
                exports.parse_address,
                metavar="ADDRESS[:PORT]",
            ),
            Argument(
                "--queues",
                "queues",
                f"I/O queues of each host ({exports.DEFAULT_QUEUES})",
                exports.parse_queues,
                metavar="N",
            ),
            Argument(
                "--depth",
                "depth",
                f"commands in each queue ({exports.DEFAULT_DEPTH})",
                exports.parse_depth,
                metavar="N",
            ),
            Argument("--overcommit", "overcommit", "go on although buffers may run short", flag=True),
        ],
        examples=["scratch7 --size 100G --host nqn.2014-08.org.example:node7"],
        view=exports.connect_line,
    ),
    Command("exports", "list the jobs' namespaces and their hosts", exports.find_all, view=exports.view),
    Command(
        "unexport",
        "disconnect an export's host and remove its bdev; the data stays",
        exports.delete,
        [BDEV_NAME],
        examples=["scratch7"],
    ),
    Command("bdevs", "list the jobs' bdevs", bdevs.find_all, view=bdevs.view),
    Command(
        "create-bdev",
        "make a job's bdev, for a subsystem that you set up yourself",
        bdevs.create,
        [BDEV_NAME, *BDEV],
        examples=["scratch7 --size 100G", "half --base Nvme0n1 --size 1T --job 1234"],
    ),
    Command(
        "delete-bdev", "remove a job's bdev; the data stays", bdevs.delete, [BDEV_NAME], examples=["half"]
    ),
    Command(
        "quotas",
        "list the space that users and directories have, and may have",
        "bbtarget_get_quotas",
        view=quotas.view,
    ),
    Command(
        "set-quota",
        "limit the space of a user or a top-level directory",
        quotas.set_limit,
        [
            Argument(
                "USER|/DIRECTORY",
                "owner",
                "a user's name or uid, or a path from the store's root",
                quotas.parse_owner,
            ),
            Argument("SIZE", "limit_bytes", "the limit; 0 clears it", parse_size),
        ],
        examples=["nobody 500G", "1500 1T", "/climate 2T"],
    ),
    Command(
        "scrub",
        "show the scrubber's latest pass over the data, or start or stop one",
        "bbtarget_scrub",
        [Argument("ACTION", "action", "start or stop", choices=("start", "stop"), optional=True)],
        examples=["", "start"],
        query=("bbtarget_get_scrub", views.scrub),
    ),
    Command(
        "fsck",
        "check the devices of a stopped target, and change nothing on them",
        fsck.run,
        [
            Argument("DEVICE", "devices", "every file or block device of the store", many=True),
            Argument("--salvage", "salvage", "copy what is readable into this new directory", metavar="DIR"),
        ],
        examples=["/dev/nvme0n1", "--salvage /scratch/saved /dev/nvme0n1 /dev/nvme1n1"],
    ),
    Command(
        "call",
        "call any method, SPDK's own too, and print its result",
        None,
        [
            Argument("METHOD", "method", "its name; rpc_get_methods lists them"),
            Argument("PARAMS", "params", "a JSON object", parse_object, optional=True),
        ],
        examples=["bdev_get_bdevs", """fairshare_set_policy '{"policy": "fifo"}'"""],
        view=views.as_json,
    ),
)
