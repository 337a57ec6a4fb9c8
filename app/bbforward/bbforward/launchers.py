"""The words with which srun and each mpiexec start processes on an allocation's nodes."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from .channel import SECRET_VARIABLE, Failure

LOCAL = "local"

# A process's number and the number of processes, as each launcher gives them. An mpiexec inside Slurm leaves
# Slurm's variables set as well, so those come last.
_PLACES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
PLACE_VARIABLES = [name for pair in _PLACES for name in pair]


def own_place() -> tuple[int, int]:
    for rank, count in _PLACES:
        if rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1


def default() -> str:
    if "SLURM_JOB_ID" in os.environ:
        return "srun"
    return "mpiexec" if {"PBS_NODEFILE", "LSB_JOBID"} & set(os.environ) else LOCAL


class Launcher:
    """`text` is "local", or a program. If it has options too, they must place one process on each node."""

    def __init__(self, text: str) -> None:
        try:
            self.words = shlex.split(text)
        except ValueError as error:
            raise Failure(f'the launcher "{text}" cannot be split into words: {error}') from None
        self.is_local = self.words == [LOCAL]
        if not self.is_local and not (self.words and shutil.which(self.words[0])):
            raise Failure(f'the launcher "{text}" was not found; give srun, mpiexec or local')
        self.is_srun = os.path.basename(self.words[0]) == "srun"
        self.is_open_mpi = not self.is_local and not self.is_srun and self._says_open_mpi()

    def _says_open_mpi(self) -> bool:
        version = subprocess.run([self.words[0], "--version"], capture_output=True, text=True).stdout
        return "Open MPI" in version or "OpenRTE" in version

    def _program(self) -> list[str]:
        return [self.words[0], *(["--allow-run-as-root"] if self.is_open_mpi and os.geteuid() == 0 else [])]

    def on_every_node(self) -> list[str]:
        """For a process that shares its node with the job's own, and may use all its cores."""
        if self.is_local:
            return []
        if self.is_srun:
            nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
            placing = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--whole"]
            own = ["--overlap", "--mpi=none", "--export=ALL"]
        elif self.is_open_mpi:
            placing, own = ["--map-by", "ppr:1:node"], ["--bind-to", "none", "-x", SECRET_VARIABLE]
        else:
            placing, own = ["-ppn", "1"], []
        return [*self._program(), *own, *(self.words[1:] or placing)]

    def on(self, hosts: Sequence[str], each: int) -> list[str]:
        """For an MPI program. A host that is named twice gets twice as many processes."""
        count = str(len(hosts) * each)
        slots = {host: hosts.count(host) * each for host in hosts}
        if self.is_srun:
            nodes = [f"--nodelist={','.join(slots)}", f"--nodes={len(slots)}"]
            return [*self._program(), "--overlap", "--overcommit", *nodes, f"--ntasks={count}"]
        places = ",".join(f"{host}:{number}" for host, number in slots.items())
        # Ranks that spin in a barrier would take the cores of those that still have I/O to do.
        crowding = ["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
        return [*self._program(), *(crowding if self.is_open_mpi else []), "-host", places, "-n", count]
