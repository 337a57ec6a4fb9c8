"""IOR and mdtest under the preload. The IOR runs are ThemisIO's Figure 7."""

import re
import shutil
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Sequence

from bbctl import units
from bbforward import targets
from bbforward.channel import Failure, Message
from bbforward.launchers import Launcher

from .section import Boxes, Section, Table
from .session import MIB, MOUNT, Session, powers_of_two, rate_text, with_progress

PROGRAMS = ("ior", "mdtest")
POLICIES = ("fifo", "job-fair")
PROCESSES_PER_NODE = 8
ITEMS_PER_PROCESS = 500


def installed() -> list[str]:
    return [program for program in PROGRAMS if shutil.which(program)]


def read_ior(output: str) -> dict[str, float]:
    """Bytes a second, by operation."""
    lines = re.findall(r"^(write|read) +([0-9.]+) ", output, re.MULTILINE)
    return {operation: float(mib) * MIB for operation, mib in lines}


def read_mdtest(output: str) -> dict[str, float]:
    """Operations a second, by operation. A summary of times may follow that of rates."""
    rates = output.partition("SUMMARY time")[0]
    lines = re.findall(r"^ *((?:File|Directory) [a-z]+) *:? +([0-9.]+) ", rates, re.MULTILINE)
    return {operation.lower(): float(rate) for operation, rate in lines}


def _words(program: str, file_bytes: int) -> list[str]:
    if program == "ior":
        return ["-a", "POSIX", "-F", "-w", "-r", "-t", "1m", "-b", str(file_bytes), "-o", f"{MOUNT}/ior"]
    return ["-u", "-n", str(ITEMS_PER_PROCESS), "-d", f"{MOUNT}/mdtest"]


def _run(launch: Sequence[str], server: str, program: str, file_bytes: int) -> dict[str, float]:
    variables = [f"LD_PRELOAD={targets.preload()}", f"BBIO_SERVERS={server}", f"BBIO_MOUNT={MOUNT}"]
    command = [*launch, "env", *variables, shutil.which(program) or program, *_words(program, file_bytes)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    said = (done.stdout + done.stderr)[-2000:]
    rates = read_ior(done.stdout) if program == "ior" else read_mdtest(done.stdout)
    if done.returncode != 0 or not rates:
        raise Failure(f"{program} ended with status {done.returncode} and {len(rates)} results:\n{said}")
    if re.search(r"^tasks +: 1$|launched with 1 total task", done.stdout, re.MULTILINE):
        raise Failure(
            f"{program} ran as lone processes; name the launcher of its own MPI with --mpi-launcher"
        )
    return rates


def measure(session: Session, results: Message) -> None:
    options, allocation = session.options, session.allocation
    own = allocation.launcher
    launcher = Launcher(options.mpi_launcher or ("mpiexec" if own.is_local else own.words[0]))
    alone = len(allocation.nodes) == 1
    file_bytes = max((options.ior_size or (32 * MIB if alone else 1024 * MIB)) // MIB, 1) * MIB
    each = options.clients or PROCESSES_PER_NODE
    results |= {"file_bytes": file_bytes, "processes_per_node": each, "runs": []}
    for count in powers_of_two(min(options.targets, 2) if alone else len(allocation.nodes) // 2):
        serving, computing = targets.divide(allocation.nodes, count)
        hosts = ["localhost" if own.is_local else computing[i % len(computing)].name for i in range(count)]
        plan = [
            (f"{program}, {policy}, {count} targets", (program, policy))
            for program in installed()
            for policy in (POLICIES if program == "ior" else POLICIES[1:])
            for _ in range(options.repetitions)
        ]
        session.random.shuffle(plan)
        words = session.target_words(each * file_bytes)
        with targets.running(
            allocation, serving, words, reactors=options.reactors, as_cluster=count > 1
        ) as started:
            for program, policy in with_progress("ior", plan):
                for target in started:
                    target.rpc("fairshare_set_policy", policy=policy)
                rates = _run(launcher.on(hosts, each), started[0].address, program, file_bytes)
                results["runs"].append(
                    {"program": program, "policy": policy, "targets": count, "rates": rates}
                )


def present(results: Message) -> Section:
    section = Section(
        "IOR and mdtest under the preload",
        f"Each target had a client node with {results['processes_per_node']} processes. In IOR each wrote "
        f"and read its own file of {units.format_size(results['file_bytes'])} in blocks of 1 MiB, as in "
        f"ThemisIO's Figure 7. In mdtest each made {ITEMS_PER_PROCESS} files and directories of its own.",
    )
    for program, unit in (("ior", "MiB/s"), ("mdtest", "operations a second")):
        series: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for run in results["runs"]:
            for operation, rate in run["rates"].items() if run["program"] == program else ():
                name = f"{operation}, {run['policy']}" if program == "ior" else operation
                series[name][str(run["targets"])].append(rate / MIB if program == "ior" else rate)
        if not series:
            continue
        series = dict(sorted(series.items()))
        counts = sorted({count for samples in series.values() for count in samples}, key=int)
        rows = [
            [name] + [rate_text(statistics.median(samples[n]) * MIB) if n in samples else "" for n in counts]
            for name, samples in series.items()
        ]
        heads = ["Operation", *(f">{count}" for count in counts)]
        section.tables.append(Table(f"{program}: median {unit} by the number of targets", heads, rows))
        for kind in ("",) if program == "ior" else ("file ", "directory "):
            own = {name.removeprefix(kind): each for name, each in series.items() if name.startswith(kind)}
            section.plots += [Boxes(f"{program} {kind}".strip(), "targets", unit, own)] if own else []
    return section
