"""libbbio over libfabric's verbs provider, on soft-RoCE."""

from guest import patterned


def test_data_comes_back_as_it_was_written(make_target):
    target = make_target(verbs=True, devices=["ram:64M"], cores=[0, 1])
    assert target.status()["fabric"].startswith("verbs:")
    sizes = {"inline": (4096, 64), "between": (40000, 16), "rma": (1 << 20, 4)}
    jobs = target.fio(*(patterned(name, bs=bs, size=bs * count) for name, (bs, count) in sizes.items())).jobs
    assert [job.read.bytes for job in jobs] == [bs * count for bs, count in sizes.values()]
    status = target.status()
    assert status["fabric_bytes"] == 2 * sum(job.read.bytes for job in jobs)
    assert status["control_bytes"] == 0
