"""Where the programs are."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]


class Build:
    """
    A build folder: `root`, or the one that BB_BUILD names, or the checkout's own.
    If BB_SANITIZED is set, `bbtarget` is the one that is built with ASan and UBSan.
    """

    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("BB_BUILD") or CHECKOUT / "build")).resolve()
        self.sanitized = self.root / "test/asan"
        self.bbtarget = (self.sanitized if os.environ.get("BB_SANITIZED") else self.root) / "bin/bbtarget"
        self.bbctl = self.root / "bin/bbctl"
        self.bbrun = self.root / "bin/bbrun"
        self.bbstage = self.root / "bin/bbstage"
        self.bbmount = self.root / "bin/bbmount"
        self.preload = self.root / "lib/libbbio.so"
        self.engine = self.root / "lib/fio-bbio.so"
        # As `make install` lays it out, if it is not a build folder.
        installed = self.root / "lib/bbtarget/tools"
        self.tools = installed if installed.is_dir() else self.root / "tools"
        self.fio = self.tools / "fio"
        self.nvmf_tgt = self.tools / "nvmf_tgt"
        self.nvme_perf = self.tools / "spdk_nvme_perf"
