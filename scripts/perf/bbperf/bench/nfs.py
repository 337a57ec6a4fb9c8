"""Reads beside NFS-Ganesha, by fio's nfs engine over NFSv4, from a file in the page cache."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from ..process import Command, Process, wait_until
from .comparison import Comparison, Unavailable
from .load import MIB, READ_1M, READ_4K_D1, READ_4K_D32, Load
from .rig import Rig

SETTINGS = """
NFS_CORE_PARAM {{ Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; }}
NFSv4 {{ Graceless = true; RecoveryRoot = "{home}"; }}
EXPORT {{
    Export_Id = 1; Path = "{home}/export"; Pseudo = "/export"; Access_Type = RW; Squash = No_Root_Squash;
    SecType = sys; FSAL {{ Name = VFS; }}
}}
"""

# Its own network and its own /run, since it would take the machine's NFS server off rpcbind's list.
ISOLATED = 'mount -t tmpfs none /run && ip link set lo up && exec "$@"'


class Ganesha(ExitStack):
    """It exports one file, `data`."""

    def __init__(self, rig: Rig) -> None:
        if os.geteuid() != 0 or not shutil.which("ganesha.nfsd"):
            raise Unavailable("needs root and ganesha.nfsd")
        super().__init__()
        self.rig = rig

    def __enter__(self) -> Self:
        with ExitStack() as starting:
            home = Path(starting.enter_context(tempfile.TemporaryDirectory(prefix="bb-", dir=self.rig.disk)))
            (home / "export").mkdir()
            (home / "export/data").write_bytes(os.urandom(MIB) * (self.rig.working_set_bytes // MIB))
            (home / "settings").write_text(SETTINGS.format(home=home))
            server: Command = [
                "ganesha.nfsd",
                "-F",
                "-f",
                home / "settings",
                "-L",
                "STDERR",
                "-p",
                home / "pid",
            ]
            self.process = starting.enter_context(
                Process(
                    ["unshare", "--net", "--mount", "sh", "-c", ISOLATED, "sh", *server],
                    cpu=self.rig.target_cpu,
                )
            )
            wait_until(self.is_ready, "NFS-Ganesha to be ready")
            self.push(starting.pop_all())
        return self

    def is_ready(self) -> bool:
        if self.process.returncode is not None:
            raise self.process.failure("ended before it was ready")
        return "NFS SERVER INITIALIZED" in self.process.stderr


def ganesha(load: Load, rig: Rig) -> float:
    server = rig.server("ganesha", lambda: Ganesha(rig))
    engine = {"ioengine": "nfs", "nfs_url": "nfs://127.0.0.1/export?version=4"}
    job = {**engine, **load.job(rig, "data"), "overwrite": 0, "unlink": 0}
    return load.run(rig, job, launcher=["nsenter", "--net", "--target", server.process.pid])


COMPARISONS = [
    Comparison(name, load.title, load.unit, load.by_engine, partial(ganesha, load), "NFS-Ganesha", goal)
    for name, load, goal in [
        ("nfs-1m", READ_1M, 2),
        ("nfs-4k-d1", READ_4K_D1, 2),
        ("nfs-4k-d32", READ_4K_D32, 8),
    ]
]
