"""
The fio engine on a RAM device, beside stock SPDK serving raw blocks from one.

On a machine with no hugepages reserved, stock SPDK runs on 4 KiB pages, while bbtarget's RAM device and fio
engine can still get transparent ones. Reserve 3 GiB of hugepages to take that difference away.
"""

from functools import partial

from ..nvmf import StockTarget
from .comparison import Comparison
from .load import KIB, MIB, READ_1M, READ_4K_D1, READ_4K_D32, WRITE_1M, WRITE_4K_D32, Load
from .rig import Rig

# The fastest of the settings tried: whole 1 MiB commands with no copy to the bdev, and small writes in the
# command itself.
LARGE_TRANSPORT = {"max_io_size": MIB, "zcopy": True}
SMALL_TRANSPORT = {"in_capsule_data_size": 4 * KIB}


def stock(load: Load, rig: Rig) -> float:
    transport = LARGE_TRANSPORT if load.large else SMALL_TRANSPORT
    target = rig.server(
        ("nvmf_tgt", load.large),
        lambda: StockTarget(rig.build, rig.working_set_bytes, transport, cores=[rig.target_cpu]),
    )
    return load.figure(
        target.perf(
            load.pattern, load.size_bytes, load.depth, rig.seconds, rig.warm_up_seconds, rig.client_cpu
        )
    )


COMPARISONS = [
    Comparison(name, load.title, load.unit, load.by_engine, partial(stock, load), "stock SPDK", goal)
    for name, load, goal in [
        ("read-1m", READ_1M, 1.0),
        ("write-1m", WRITE_1M, 1.0),
        ("read-4k-d1", READ_4K_D1, 0.9),
        ("read-4k-d32", READ_4K_D32, 0.8),
        ("write-4k-d32", WRITE_4K_D32, 0.6),
    ]
]
