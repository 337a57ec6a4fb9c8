"""--device PCI-ADDRESS: SPDK's user-space NVMe driver, through VFIO."""

from guest import drive_commands, free_hugepages, patterned

FILES = [patterned("large", bs="1m", size="8m"), patterned("odd", bs=5000, size=250000)]


def test_data_is_flushed_to_the_drive_and_survives_a_crash_and_a_restart(make_target, drive):
    hugepages = free_hugepages()
    target = make_target("--format", devices=[drive], cores=[0, 1])
    assert free_hugepages() < hugepages
    assert "without hugepages" not in target.log

    before = len(drive_commands())
    target.fio(*FILES)
    writes = 20
    target.fio(patterned("small", bs="4k", size=4096 * writes, iodepth=1))
    target.kill()
    commands = drive_commands()[before:]
    assert commands.count("write") >= writes
    assert commands.count("flush") >= writes

    target.options.remove("--format")
    for _ in ("after the crash", "after a clean stop"):
        target.restart()
        jobs = target.fio(*({**job, "rw": "read"} for job in FILES)).jobs
        assert [job.read.bytes for job in jobs] == [8 << 20, 250000]


def test_an_address_with_no_drive_is_refused(make_target):
    process = make_target(devices=["0000:00:1e.0"], start=False).spawn().wait(check=False)
    assert process.returncode == 1
    assert "cannot use an NVMe drive at 0000:00:1e.0" in process.stderr
