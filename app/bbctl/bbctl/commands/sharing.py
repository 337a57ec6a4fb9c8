"""The scheduler's settings: the policy, jobs, limits, options, token bucket rules and costs."""

from collections.abc import Sequence

from ..command import Argument, Command
from ..table import Column, Record, percent, render, render_records, yes_no
from ..units import format_size, format_time, parse_count, parse_number, parse_size, parse_switch


def _rate(bytes_per_sec: int) -> str:
    return f"{format_size(bytes_per_sec)}/s" if bytes_per_sec else "-"


def _count(count: int) -> str:
    return str(count or "-")


def _nanoseconds(time_ns: int) -> str:
    return format_time(time_ns / 1000)


_LIMITS: list[Column] = [
    (">FLOOR", "floor_bytes_per_sec", _rate),
    (">CAP", "cap_bytes_per_sec", _rate),
    (">FLOOR IOPS", "floor_ios_per_sec", _count),
    (">CAP IOPS", "cap_ios_per_sec", _count),
    (">BURST", "burst_ms", lambda time_ms: format_time(time_ms * 1000) if time_ms else "-"),
]
_LIMIT_KEYS = [key for _, key, _ in _LIMITS]


def view_policy(result: Record) -> str:
    return str(result["policy"])


def view_jobs(result: Sequence[Record]) -> str:
    if not result:
        return "no jobs"
    columns: list[Column] = [
        ("JOB", "id", str),
        ("USER", "user", str),
        ("GROUP", "group", str),
        ("ACCOUNT", "account", str),
        (">SIZE", "size", str),
        ("ACTIVE", "active", yes_no),
        (">SHARE", "share", percent),
        *_LIMITS,
        (">READ", "read_bytes", format_size),
        (">WRITTEN", "write_bytes", format_size),
        (">OPS", "ops", str),
        (">QUEUED", "queued", str),
        (">P99", "latency_p99_us", format_time),
    ]
    ordered = sorted(result, key=lambda job: (not job["active"], -job["share"], job["id"]))
    return render_records(ordered, columns, ["account", *_LIMIT_KEYS])


def view_limits(result: Sequence[Record]) -> str:
    columns: list[Column] = [
        ("LEVEL", "level", str),
        ("NAME", "name", str),
        (">WEIGHT", "weight", str),
        *_LIMITS,
    ]
    return render_records(result, columns, _LIMIT_KEYS) if result else "no limits"


def view_rules(result: Sequence[Record]) -> str:
    columns: list[Column] = [
        ("NAME", "name", str),
        ("MATCHES", "expression", str),
        (">RATE", "ios_per_sec", str),
        ("REALTIME", "realtime", yes_no),
    ]
    return render_records(result, columns, ["realtime"])


def view_options(result: Record) -> str:
    """Spelt as set-options takes them."""
    words = {
        key: ("on" if value else "off") if isinstance(value, bool) else str(value)
        for key, value in result.items()
    }
    return render(["", ""], [[key.replace("_", "-"), word] for key, word in words.items()])


def view_costs(result: Record) -> str:
    columns: list[Column] = [
        ("DEVICE", "name", str),
        (">READ", "read_bytes_per_sec", _rate),
        (">WRITE", "write_bytes_per_sec", _rate),
        (">READ OP", "read_op_ns", _nanoseconds),
        (">WRITE OP", "write_op_ns", _nanoseconds),
        (">META OP", "meta_op_ns", _nanoseconds),
        (">BUDGET", "budget_us", format_time),
    ]
    fixed = {key: value for key, value in result["fixed"].items() if value}
    return render_records([*result["devices"], *([{"name": "(fixed)", **fixed}] if fixed else [])], columns)


JOB_ID = Argument("ID", "id", "the job's id")
RATES = (
    Argument("--floor", "floor_bytes_per_sec", "the bandwidth that it is sure of; 0 clears it", parse_size),
    Argument("--cap", "cap_bytes_per_sec", "the most bandwidth that it gets; 0 clears it", parse_size),
    Argument("--floor-iops", "floor_ios_per_sec", "operations a second that it is sure of", parse_count),
    Argument("--cap-iops", "cap_ios_per_sec", "the most operations a second; 0 clears it", parse_count),
    Argument("--burst-ms", "burst_ms", "how much of its caps it may save up while idle", parse_count),
)


COMMANDS = (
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
        query=("fairshare_get_policy", view_policy),
    ),
    Command("jobs", "list the jobs, with their shares and counters", "fairshare_get_jobs", view=view_jobs),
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
        view=view_limits,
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
    Command("options", "show the scheduler's options", "fairshare_get_options", view=view_options),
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
            Argument(
                "--pool-unregistered",
                "pool_unregistered",
                "whether each user's unregistered jobs count as one job of one node",
                parse_switch,
            ),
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
        query=("fairshare_get_tbf_rules", view_rules),
    ),
    Command(
        "costs", "show what the scheduler charges for device time", "fairshare_get_costs", view=view_costs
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
)
