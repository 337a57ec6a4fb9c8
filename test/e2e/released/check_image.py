"""Opens the image that BB_IMAGE names. test_released.py runs this in the namespaces that it needs."""

import json
import os
from pathlib import Path

from image_files import ALICE, KIB, MIB, REMOVED_BYTES, pattern
from image_site import BACKING, STAMPS, TAR, Site, describe_local, files_program, without

from bbperf.nvme_host import Host
from bbperf.process import run, wait_until


def fsck(site):
    for target in site.targets:
        assert run([target.build.bbctl, "fsck", *target.devices]).stdout.endswith(" 0 faults\n")


def outside_the_cache(site):
    return {path: facts for path, facts in site.describe().items() if path != "cache"}


def check_cache(site, expected):
    """It is read while the backing directory is still read-only, and again once it has drained."""
    assert without(describe_local(BACKING), *STAMPS) != expected
    assert without(site.describe("/bb/cache"), *STAMPS) == expected
    run(["mount", "-o", "remount,bind,rw", BACKING])
    site.first.bbstage("drain", "/bb/cache")
    drained, cached = describe_local(BACKING), site.describe("/bb/cache")
    assert without(drained, *STAMPS) == without(cached, *STAMPS) == expected
    files = [path for path in expected if "size" in expected[path]]
    assert [drained[path]["mtime"] for path in files] == [cached[path]["mtime"] for path in files]


def check_quotas(site, limits):
    assert site.limits() == limits
    writes = {"/bb/data/more": 0, "/bb/held/more": ALICE}
    for path, owner in writes.items():
        script = f"touch {path}; chown {owner} {path}; dd if=/dev/zero of={path} bs=1M count=21"
        assert "Disk quota exceeded" in site.first.run(script, check=False).refusal
        site.first.run(f"rm {path}")


def used_bytes(site):
    return sum(each["total_bytes"] - each["free_bytes"] for each in (t.status() for t in site.targets))


def test_image(build, scratch):
    image = os.environ["BB_IMAGE"]
    manifest = json.loads(Path(f"{image}.json").read_text())
    run([*TAR, "-xpf", f"{image}.tar.xz", "-C", scratch])
    site = Site(build, scratch, manifest["devices"])
    site.first.options += ["--json", scratch / "config.json"]
    run(["mount", "-o", "remount,bind,ro", BACKING])
    fsck(site)
    with site:
        first = site.first
        if site.cluster:
            assert first.members()["t3"]["state"] == "retired"
            wait_until(lambda: "doomed" not in first.run("ls /bb").stdout, "the interrupted rmdir to end")
        assert outside_the_cache(site) == manifest["tree"]
        with Host(manifest["export"]) as host:
            assert host.read(MIB - 4 * KIB, 68 * KIB) == bytes(4 * KIB) + pattern(20, MIB, 64 * KIB)
        check_cache(site, manifest["cache"])
        check_quotas(site, manifest["limits"])

        first.run("echo more >>/bb/cache/unfetched")
        first.bbstage("uncache", "/bb/cache")
        assert (BACKING / "unfetched").read_bytes() == pattern(32, 0, 9000) + b"more\n"
        first.bbctl("unexport", "disk")
        del first.options[-2:]
        first.run(files_program("change_each", "/bb"))
        changed = site.describe()
        for end in ("kill", "stop"):
            for target in site.targets:
                getattr(target, end)()
            fsck(site)
            assert site.start().describe() == changed
            assert site.limits() == manifest["limits"]

        # A removed file that was open waits for its holder.
        first.run("rm -r /bb/*")
        wait_until(lambda: used_bytes(site) <= REMOVED_BYTES, "all the space to come back")
