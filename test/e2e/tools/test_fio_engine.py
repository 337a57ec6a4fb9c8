"""The fio engine."""

import errno
import socket
from pathlib import Path

import pytest

from bbperf.fio import Fio
from bbperf.process import run, wait_until

MIB = 1 << 20
VERIFY = {"verify": "crc32c", "verify_fatal": 1}


@pytest.mark.parametrize(
    "load",
    [
        {"rw": "write", "bs": "1m", "iodepth": 8},
        {"rw": "write", "bs": "4m", "iodepth": 1},
        {"rw": "randwrite", "bs": "4k", "iodepth": 32},
        {"rw": "randwrite", "bsrange": "512-300k", "iodepth": 16},
        {"rw": "write", "bs": 47008, "iodepth": 16},
        {"rw": "randrw", "bs": "16k", "iodepth": 16, "verify_backlog": 20},
        {
            "rw": "write",
            "bs": "8k",
            "iodepth": 64,
            "iodepth_batch": 16,
            "iodepth_batch_complete_min": 5,
            "iodepth_batch_complete_max": 32,
        },
        {"rw": "write", "bs": "64k", "iodepth": 4, "iodepth_batch_complete_min": 0},
        {"rw": "write", "bs": "64k", "iodepth": 4, "fsync": 8, "end_fsync": 1},
        {"rw": "write", "bs": "64k", "fdatasync": 8, "fsync_on_close": 1},
        {"rw": "write", "bs": "64k", "iodepth": 4, "create_serialize": 0, "loops": 2},
    ],
    ids=lambda load: "-".join(map(str, load.values())),
)
def test_what_is_written_verifies(shared_target, load):
    (job,) = shared_target.fio({"filename": "/bb/verified", "size": "8m", "unlink": 1, **VERIFY, **load}).jobs
    assert job.error == 0
    assert job.write.bytes > MIB and job.read.bytes > MIB


def test_verification_notices_other_data(target):
    job = {"filename": "/bb/x", "size": "1m", "rw": "write", "bs": "64k"}
    target.fio({**job, **VERIFY})
    target.fio({**job, "offset": "512k", "size": "64k"})
    fio = target.fio({**job, **VERIFY, "verify_only": 1}, check=False)
    assert fio.returncode != 0 and fio.jobs[0].error == errno.EILSEQ


@pytest.mark.parametrize("mode", [{}, {"thread": 1}], ids=["processes", "threads"])
def test_four_jobs_in_two_stonewalled_sections(target, mode):
    common = {"filename_format": "/bb/part.$jobnum", "size": "4m", "bs": "128k", "iodepth": 4, "numjobs": 4}
    sections = [{**common, **mode, **VERIFY, "rw": rw, "stonewall": 1} for rw in ("write", "read")]
    jobs = target.fio(*sections).jobs
    assert [(job.error, job.read.bytes) for job in jobs] == [(0, 4 * MIB)] * 8
    wait_until(lambda: target.status()["clients"] == target.status()["open_files"] == 0, "the clients to go")


def test_a_read_job_lays_out_only_what_is_missing(target):
    job = {"filename": "/bb/x", "rw": "read", "bs": "1m", "bb_job_id": "reader"}
    for size_mib in (3, 3, 9):
        assert target.fio({**job, "size": f"{size_mib}m"}).jobs[0].read.bytes == size_mib * MIB
        assert target.jobs()["reader"]["write_bytes"] == size_mib * MIB
    # With no size, the file's own counts.
    assert target.fio(job).jobs[0].read.bytes == 9 * MIB


def test_a_directory_is_made_in_the_buffer_and_nothing_locally(target, scratch):
    mount = scratch / "mount"
    job = {
        "name": "j",
        "directory": mount / "a/b",
        "nrfiles": 3,
        "size": "3m",
        "rw": "write",
        "bb_mount": mount,
    }
    target.fio(job, cwd=scratch)
    assert list(scratch.iterdir()) == []
    files = target.status()["files"]
    assert target.fio({"filename": "/bb/a/b/j.0.2", "rw": "read"}).jobs[0].read.bytes == MIB
    target.fio({**job, "unlink": 1})
    assert target.status()["files"] == files - 3


def test_a_job_file_with_options_in_its_global_section(target, scratch):
    (scratch / "job.fio").write_text(
        f"[global]\nioengine=external:{target.build.engine}\nbb_servers={target.address}\nbb_job_id=a\nsize=1m\n"
        "rw=write\n[first]\ndirectory=/bb/dir\n[second]\nfilename=/bb/second\nbb_job_id=b\n"
    )
    run([target.build.fio, scratch / "job.fio"])
    assert {name: job["write_bytes"] for name, job in target.jobs().items()} == {"a": MIB, "b": MIB}


def test_options_overrule_variables(target):
    job = {"filename": "/bb/x", "size": "1m", "rw": "write", "bb_job_id": "option"}
    target.fio(job, env={"BBIO_JOB_ID": "variable", "BBIO_JOB_SIZE": 7})
    assert {name: job["size"] for name, job in target.jobs().items()} == {"option": 7}


@pytest.mark.parametrize(("block", "depth"), [("4k", 32), ("1m", 1), ("1m", 8)])
def test_writing_past_the_capacity_fails_and_both_sides_count_the_same(make_target, block, depth):
    target = make_target(devices=["ram:64M"])
    job = {
        "filename": "/bb/x",
        "size": "1g",
        "rw": "write",
        "bs": block,
        "iodepth": depth,
        "bb_job_id": "full",
    }
    fio = target.fio(job, check=False)
    assert fio.returncode > 0 and fio.jobs[0].error == errno.ENOSPC
    assert 0 < fio.jobs[0].write.bytes == target.jobs()["full"]["write_bytes"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"filename": "/bbx/file"}, "/bbx/file is not in the burst buffer"),
        ({"filename": "/bb"}, "Is a directory"),
        ({"bb_job_size": "many"}, 'bb_job_size: "many"'),
        ({"rw": "trim"}, "cannot be trimmed"),
        ({"filename": "/bb/absent", "allow_file_create": 0}, "cannot open /bb/absent: No such file"),
        (
            {"filename": "/bb/huge", "rw": "read", "size": "1g", "unlink": 1},
            "cannot lay out /bb/huge: No space",
        ),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(make_target, options, words):
    target = make_target(devices=["ram:64M"])
    fio = target.fio({"filename": "/bb/x", "size": "1m", "rw": "write", **options}, check=False)
    assert fio.returncode > 0
    assert words in fio.stderr
    assert not Path("/bbx").exists()


def test_no_target_is_an_error_that_names_the_address(build):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        job = {"ioengine": f"external:{build.engine}", "filename": "/bb/x", "size": "1m"}
        with Fio(build, [{**job, "bb_servers": address, "bb_timeout": "0.2"}]) as fio:
            assert fio.wait(check=False).returncode > 0
            assert address in fio.stderr


def test_a_target_that_dies_for_good_fails_the_job(target):
    job = {"filename": "/bb/x", "size": "8m", "rw": "write", "bs": "256k", "iodepth": 8, "bb_job_id": "j"}
    with target.start_fio({**job, "time_based": 1, "runtime": 100, "bb_timeout": 2}) as fio:
        wait_until(lambda: target.jobs().get("j", {}).get("write_bytes"), "writes")
        target.kill()
        assert fio.wait(check=False).returncode > 0
        assert fio.jobs[0].error == errno.EIO
