"""bbctl export."""

import contextlib
import json
import socket

import pytest
from exporting import PIECE, export, export_words, host_of, stall

from bbperf.nvme_host import INVALID_HOST, READ, Host, Queue, Refused
from bbperf.process import wait_until


def test_it_prints_the_connect_line_and_admits_that_host_alone(target):
    line = target.bbctl(*export_words("a", "--size", "1M")).stdout
    (disk,) = json.loads(target.bbctl("--json", "exports").stdout)
    assert line == f"nvme connect -t tcp -a 127.0.0.1 -s {disk['port']} -n {disk['nqn']} -q {host_of('a')}\n"
    assert target.bbctl("exports").stdout.splitlines()[1].split()[:5] == ["a", "a", "1", "MiB", "/a.img"]
    with pytest.raises(Refused, match=hex(INVALID_HOST)):
        Host({**disk, "host": host_of("b")})


def test_each_command_counts_as_an_operation_whatever_used_its_memory_before(make_target):
    # SPDK examines a new bdev by reading it, with commands that the slowed device has just used.
    target = make_target("--device-speed", "200MiB/s,op=2ms")
    target.rpc("bdev_bbfs_create", name="a", path="/a", job="a", size_bytes=1 << 20)
    wait_until(lambda: target.jobs()["a"]["read_bytes"], "the examination")
    assert target.jobs()["a"]["ops"] > 0


def fill_every_queue(disk, stack):
    """Connects as often as the target allows, and sends as many large reads. Returns how many."""
    count = 0
    with contextlib.suppress(Refused):
        while True:
            host = stack.enter_context(Host(disk))
            queues = [host.io]
            with contextlib.suppress(Refused):
                while True:
                    queue = Queue(disk, len(queues) + 1, host.admin.controller, 64)
                    queues.append(stack.enter_context(contextlib.closing(queue)))
            count += len(
                [queue.submit(READ, 1, (0, 0, 31), length=PIECE) for queue in queues for _ in range(63)]
            )
    return count


def test_throttled_hosts_that_hold_all_they_can_leave_buffers_for_the_last(target):
    *throttled, last = (
        export(target, f"h{index}", "--job", "slow" if index < 7 else "free") for index in range(8)
    )
    refusal = target.bbctl(*export_words("ninth", "--size", "1M"), check=False)
    assert "raise large_pool_count" in refusal.refusal
    target.bbctl("set-job", "slow", "--cap", "1")
    with contextlib.ExitStack() as stack:
        held = sum(fill_every_queue(disk, stack) for disk in throttled)
        assert held == 7 * 2 * 2 * 63
        wait_until(lambda: target.jobs()["slow"]["queued"] >= held - 2, "the reads to be held")
        with Host(last) as host:
            stall(target, "free", host)
    target.bbctl(*export_words("ninth", "--size", "1M", "--overcommit"))


def test_a_larger_pool_takes_more_hosts(make_target, scratch):
    call = {"method": "iobuf_set_options", "params": {"large_pool_count": 8400, "small_pool_count": 9000}}
    (scratch / "many.json").write_text(json.dumps({"subsystems": [{"subsystem": "iobuf", "config": [call]}]}))
    target = make_target("--json", scratch / "many.json")
    export(target, "a", "--queues", "16", "--depth", "128")
    with Host(export(target, "b"), depth=128) as host:
        host.read(0, PIECE)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--size", "1T"], "cannot grow"),
        ([], "give a size"),
        (["--base", "missing"], 'no bdev "missing"'),
        (["--base", "x", "--path", "/y"], "not both"),
        (["--offset", "1M"], "give --base too"),
        (["--size", "1M", "--host", "node7"], "is not an NQN"),
        (["--size", "1M", "--listen", "0.0.0.0"], "is not one address"),
        (["--size", "1M", "--depth", "1"], "is not from 2"),
        (["--size", "1M", "--listen", "TAKEN"], "cannot listen for TCP"),
    ],
)
def test_a_failed_export_says_why_and_leaves_nothing(shared_target, words, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [word.replace("TAKEN", f"127.0.0.1:{taken.getsockname()[1]}") for word in words]
        result = shared_target.bbctl(*export_words("a", *words), check=False)
    assert result.returncode != 0
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert [each["subtype"] for each in shared_target.rpc("nvmf_get_subsystems")] == ["Discovery"]
    assert shared_target.bbctl("--json", "bdevs").stdout.strip() == "[]"
    assert shared_target.run("ls /bb").stdout == ""


def test_a_second_export_cannot_take_the_name_or_resize_the_queues(target):
    export(target, "a")
    assert "exported already" in target.bbctl(*export_words("a"), check=False).refusal
    assert "--depth 64" in target.bbctl(*export_words("b", "--depth", "8"), check=False).refusal
    assert "has made no" in target.bbctl("unexport", "b", check=False).refusal


def test_bdevs_are_made_listed_and_deleted(target):
    target.bbctl("create-bdev", "file", "--size", "2M", "--job", "7")
    target.bbctl("create-bdev", "part", "--base", "file", "--offset", "1M")
    rows = [" ".join(line.split()) for line in target.bbctl("bdevs").stdout.splitlines()[1:]]
    assert rows == ["file 7 2 MiB /file.img", "part part 1 MiB bdev file from 1 MiB"]
    target.bbctl("delete-bdev", "file")
    assert "no job has a bdev" in target.bbctl("delete-bdev", "part", check=False).refusal
