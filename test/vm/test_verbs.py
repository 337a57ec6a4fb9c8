"""libbbio over libfabric's verbs provider, on soft-RoCE."""

from pathlib import Path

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


def test_parent_and_child_both_go_on_after_a_fork(make_target):
    target = make_target(verbs=True, devices=["ram:64M"])
    command = ["python3", Path(__file__).with_name("forker.py")]
    target.run(command)
    status = target.status()
    assert status["fabric"].startswith("verbs:")
    assert (status["fabric_bytes"], status["control_bytes"]) == (13 << 20, 0)

    # The child of a program that holds librdmacm itself moves its 4 MiB over the control socket.
    target.run([*command, "librdmacm.so.1"])
    assert target.status()["control_bytes"] == 4 << 20
