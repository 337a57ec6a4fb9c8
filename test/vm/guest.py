"""What boot.sh and init.sh have set up."""

import re
from pathlib import Path

DRIVE = "0000:00:10.0"
ADDRESS = "192.0.2.1"  # of the soft-RoCE device


def drive_commands():
    """Each "write" and "flush" that QEMU's drive has received, in order."""
    return re.findall(r"pci_nvme_(write|flush)", Path("/results/drive.trace").read_text())


def free_hugepages():
    return int(re.search(r"HugePages_Free:\s*(\d+)", Path("/proc/meminfo").read_text())[1])


def patterned(name, **options):
    """A fio job that writes blocks which it, or a later one with verify_only=1, compares."""
    return {"filename": f"/bb/{name}", "rw": "write", "verify": "crc32c", "iodepth": 4, **options}
