"""
Makes a release's images, as root:

    PYTHONPATH=app/bbctl:scripts/perf python3 test/e2e/released/make_images.py BUILD test/e2e/released/VERSION

Each is an archive of devices, a backing directory and a saved configuration, with a manifest beside it. The
manifest's contents come from the same steps in a local directory; its times and inode numbers from the store.
"""

import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from image_files import ALICE, KIB, MIB, STAFF, pattern
from image_site import BACKING, ISOLATED, STAMPS, TAR, Site, describe_local, files_program, without

from bbperf.build import Build
from bbperf.nvme_host import Host
from bbperf.process import Word, run
from bbperf.target import Target

LABELS_BYTES = 8192


class Maker:
    def __init__(self, site: Site, model: Path) -> None:
        self.site, self.model = site, model
        self.manifest: dict[str, Any] = {}

    def take(self, step: str, top: str, **settings: Word) -> None:
        first = self.site.first
        first.run(files_program(step, f"/bb/{top}"), env=first.env(**{"stripe_size": "64K", **settings}))
        run(files_program(step, self.model / top))

    def home_of(self, top: str) -> int:
        if not self.site.cluster:
            return 0
        code = f"import os; print(os.getxattr('/bb/{top}', 'bbtarget.layout').split()[1][1:].decode())"
        return int(self.site.first.run([sys.executable, "-c", code]).stdout)

    def make_tree(self, top: str, home: int) -> None:
        """A tree keeps its home when it is renamed."""
        for number in range(1000):
            self.site.first.run(f"mkdir -m 755 /bb/try{number}")
            if not self.site.cluster or self.home_of(f"try{number}") == home:
                self.site.first.run(f"mv /bb/try{number} /bb/{top}")
                (self.model / top).mkdir()
                return
            self.site.first.run(f"rmdir /bb/try{number}")
        raise AssertionError(f"no directory went to target {home}")

    def add_files(self) -> None:
        for home, top in enumerate(("names", "data", "held", "inherited")):
            self.make_tree(top, home)
        self.take("small_files", "names")
        self.take("wide", "", stripe_size="1M")
        self.take("data", "data")
        if self.site.cluster:
            self.take("data", "held", stripe_count=2, targets="t1,t2")
            self.take("small_files", "inherited")
            self.take("data", "inherited")
            self.site.first.bbctl("drain", "t3")
            self.site.targets.pop().stop()
            self.site.cluster.targets.pop().close()
            self.site.list_members()
        self.site.first.bbctl("set-quota", str(ALICE), "20M")
        self.site.first.bbctl("set-quota", "/data", "12M")

    def add_export(self) -> None:
        self.make_tree("disks", 0)
        self.take("disk", "disks")
        words = ["export", "disk", "--path", "/disks/disk.img", "--size", "4M", "--listen", "127.0.0.1:4420"]
        made = self.site.first.bbctl("--json", *words, "--host", "nqn.2014-08.org.example:node")
        self.manifest["export"] = json.loads(made.stdout)
        with Host(self.manifest["export"]) as host:
            host.write(MIB, pattern(20, MIB, 64 * KIB))
        run(files_program("disk_as_written", self.model / "disks"))
        self.site.first.save_config(self.site.directory / "config.json")

    def add_cache(self) -> None:
        """The last changes stay dirty, since the backing directory has become read-only."""
        first = self.site.first
        self.make_tree("cache", 1)
        first.run(f"chown {ALICE}:{STAFF} /bb/cache")
        first.bbctl("set-quota", "/cache", "3M")
        for top in (BACKING, self.model / "cache"):
            run(files_program("backing", top))
        as_alice = ["setpriv", f"--reuid={ALICE}", f"--regid={STAFF}", "--clear-groups"]
        run([*as_alice, first.build.bbstage, "cache", BACKING, "/bb/cache"], env=first.env())
        self.take("drained_changes", "cache")
        first.bbstage("drain", "/bb/cache")
        status = first.bbstage("status", "/bb/cache").stdout
        assert "evicted" in status and "evicted_bytes: 0\n" not in status, status
        run(["mount", "-o", "remount,bind,ro", BACKING])
        self.take("dirty_changes", "cache")
        assert "Read-only" in first.bbstage("drain", "/bb/cache", check=False).refusal
        self.manifest["cache"] = without(describe_local(self.model / "cache"), *STAMPS)
        run(["rm", "-r", self.model / "cache"])

    def kill_after_last_write(self, target: Target) -> Any:
        def labels() -> bytes:
            with open(str(target.devices[0]), "rb") as device:
                return device.read(LABELS_BYTES)

        with target.popen(files_program("last_write", "/bb/late", target.process.pid)) as writer:
            os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
            before = labels()
            writer.signal(signal.SIGCONT)
            writer.wait(check=False)
        target.kill()
        assert labels() == before, "the label covers the last commit; try again on a quieter machine"
        run(files_program("last_write", self.model / "late"))
        return json.loads(writer.stdout)

    def kill(self, tree: dict[str, Any]) -> None:
        """Leaves a cluster with a cut, a removal of stripes and a removal of a tree that t2 has yet to do."""
        targets = self.site.targets
        if self.site.cluster:
            targets[2].kill()
            self.site.cluster.settle()
            targets[0].run("rmdir /bb/doomed", env=targets[0].env(timeout="0.5"), check=False)
            (self.model / "doomed").rmdir()
            del tree["doomed"]
        self.take("late_changes", "late")
        late = self.kill_after_last_write(targets[1 if self.site.cluster else 0])
        del tree["late/dropped"]
        tree |= late
        targets[0].kill()

    def make(self, killed: bool) -> None:
        self.add_files()
        self.add_export()
        self.add_cache()
        if killed:
            self.make_tree("late", 1)
            self.take("late_files", "late", stripe_count=3)
        if self.site.cluster:
            self.make_tree("doomed", 2)
        elif killed:
            self.take("churn", "held")
        tree = self.site.describe()
        self.manifest["limits"] = self.site.limits()
        if killed:
            self.kill(tree)
        else:
            self.site.first.stop()
        # The cache's own directory changes when it drains.
        del tree["cache"]
        model = describe_local(self.model)
        for path, facts in tree.items():
            if "size" in facts:
                facts.setdefault("data", model[path]["data"])
        assert without(tree, *STAMPS) == without(model, *STAMPS)
        self.manifest["tree"] = tree


def make_image(build: Build, stem: Path, devices: list[list[str]], size: str, killed: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory, model = Path(name, "image"), Path(name, "model")
        os.chmod(name, 0o755)
        (directory / "backing").mkdir(parents=True)
        model.mkdir()
        with Site(build, directory, devices, "--size", size) as site:
            # Until the members know each other's stores, they place nothing there.
            time.sleep(1)
            maker = Maker(site, model)
            maker.make(killed)
        devices = devices[: len(site.targets)]
        members = ["backing", "config.json", *(name for names in devices for name in names)]
        run([*TAR, "-I", "xz -9e", "-cf", f"{stem}.tar.xz", "-C", directory, *members], timeout=600)
    write_manifest(stem.with_suffix(".json"), {"devices": devices, **maker.manifest})


def write_manifest(path: Path, manifest: dict[str, Any]) -> None:
    """With a line for each file."""

    def lines(value: Any) -> str:
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(value[k])}" for k in sorted(value)) + "\n}"

    path.write_text(
        "{\n" + ",\n".join(f'"{key}": {lines(value)}' for key, value in manifest.items()) + "\n}\n"
    )


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if "BB_ISOLATED" not in os.environ:
        os.execvpe(ISOLATED[0], [*ISOLATED, sys.executable, *sys.argv], {**os.environ, "BB_ISOLATED": "1"})
    os.umask(0o022)
    build, folder = Build(Path(sys.argv[1])), Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    make_image(build, folder / "lone-stopped", [["first", "second"]], "20M", killed=False)
    make_image(build, folder / "lone-killed", [["first", "second"]], "20M", killed=True)
    make_image(build, folder / "cluster-killed", [["t0"], ["t1"], ["t2"], ["t3"]], "32M", killed=True)


if __name__ == "__main__":
    main()
