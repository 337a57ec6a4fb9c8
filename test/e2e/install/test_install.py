"""make install and make deb, on a copy of this machine that has neither the checkout nor the cache."""

import json
import os
import re
import shlex
import socket

import pytest
from machine import make, run_on_a_copy

from bbperf.build import CHECKOUT, Build
from bbperf.process import run

# The dependency files of a build hold its path as make was given it.
BUILD = f"BUILD={os.path.relpath(Build().root, CHECKOUT)}"
DEMO = "bbdemo --seconds 1 --output /mnt/given"


def check_demo(ran, folder):
    assert "came back the same" in ran.stdout
    rates = json.loads((folder / "demo.json").read_text())["mib_per_sec"]
    assert rates.keys() == {"fifo", "size-fair"} and all(sum(jobs.values()) > 0 for jobs in rates.values())


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    assert "warning: there is no" not in make("deb", BUILD, f"DEB_DIR={folder}").stderr
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """As if for /opt/bb."""
    folder = tmp_path_factory.mktemp("staged")
    make("install", BUILD, f"DESTDIR={folder}", "PREFIX=/opt/bb")
    return folder / "opt/bb"


def test_the_packages_run_the_demo_and_the_unit_and_go_without_a_trace(build, packages):
    script = f"""
        rm -f /var/lib/man-db/auto-update
        dpkg -i /mnt/given/*.deb
        {DEMO}
        systemd-analyze verify --man=no bbtarget.service bbtarget-exporter.service
        . /etc/default/bbtarget
        LOGS_DIRECTORY=/mnt/given
        eval "$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/bbtarget.service) --disable-cpumask-locks &"
        setpriv --reuid nobody bbrun sh -c 'echo x >/bb/x'
        PYTHONPATH=/usr/bin/bbctl /usr/lib/bbtarget/tools/spdk-rpc --plugin bbctl.plugin bbtarget_get_usage
        kill %1; wait %1
        truncate -s 64M blank
        (bbctl fsck blank 2>&1 || true) | grep 'no part of a store'
        dpkg --purge bbtarget-tools bbtarget bbtarget-client
        for path in /usr/{{bin/bbrun,lib/libbbio*,lib/bbtarget}} /etc/default/bbtarget; do
            [ ! -e $path ] || {{ echo "$path is left" >&2; exit 1; }}
        done
    """
    ran = run_on_a_copy(build, packages, script)
    check_demo(ran, packages)
    assert json.loads((packages / "accounting.jsonl").read_text().splitlines()[0])["write_bytes"] == 2
    assert "bbtarget.service" not in ran.stderr


def test_systemd_is_told_only_once_the_target_serves(make_target, scratch, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(scratch / "notify"))
        manager.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", str(scratch / "notify"))
        target = make_target(start=False)
        target.spawn()
        assert manager.recv(100) == b"READY=1" and target.status()["ready"]


def test_the_clients_package_has_no_spdk_and_every_program_is_in_one_package(build, packages):
    files = {
        path.name.partition("_")[0]: set(re.findall(r" \./usr/(\S*[^/\s])(?: ->.*)?$", listed, re.MULTILINE))
        for path in packages.glob("*.deb")
        for listed in [run(["dpkg-deb", "-c", path]).stdout]
    }
    assert {"bin/bbrun", "bin/bbmount", "lib/libbbio.so", "lib/libbbio-fabric.so"} <= files["bbtarget-client"]
    assert {"bin/bbtarget", "bin/bbctl", "bin/bbfsck"} <= files["bbtarget"]
    assert not any("spdk" in name for name in files["bbtarget-client"])
    (client,) = packages.glob("bbtarget-client_*")
    assert not re.search("python|bbtarget|numa", run(["dpkg-deb", "-f", client, "Depends"]).stdout)
    for program in (build.root / "bin").iterdir():
        (owner,) = (names for names in files.values() if f"bin/{program.name}" in names)
        assert f"share/man/man1/{program.name}.1.gz" in owner
    licences = {name.split("/", 4)[4] for name in files["bbtarget"] if "/licences/" in name}
    assert {"lp_solve/LGPL-2.1", "spdk/LICENSE", "spdk/dpdk/license/README", "libfabric/COPYING"} <= licences


def test_a_prefix_gives_a_module_and_a_library_with_versioned_symbols(build, prefix):
    given = prefix.parents[1]
    (given / "linked.c").write_bytes((CHECKOUT / "test/e2e/preload/programs/linked.c").read_bytes())
    (given / "check.h").write_bytes((CHECKOUT / "test/e2e/preload/programs/check.h").read_bytes())
    script = """
        cp -a /mnt/given/opt/bb /opt
        . /usr/share/modules/init/bash
        module use /opt/bb/share/modules/modulefiles
        module load bbtarget
        bbtarget --device ram:64M --idle sleep --disable-cpumask-locks &
        bbrun cp -r /opt/bb/share/doc /bb
        bbrun diff -r /opt/bb/share/doc /bb/doc
        cc /mnt/given/linked.c $(pkg-config --cflags --libs bbio) -Wl,-rpath,/opt/bb/lib
        ./a.out
        objdump -p a.out
        /usr/bin/man -w bbrun
    """
    shown = run_on_a_copy(build, given, script).stdout
    assert re.search(r"required from libbbio\.so\.0:\n.* BBIO_0\.1", shown)
    assert "/opt/bb/share/man/man1/bbrun.1" in shown


def test_man_pages_are_sound_and_have_every_option(prefix):
    for program in (prefix / "bin").iterdir():
        page = run(
            [
                "groff",
                "-man",
                "-ww",
                "-Tascii",
                "-P-cbou",
                "-rLL=999n",
                prefix / f"share/man/man1/{program.name}.1",
            ]
        )
        assert page.stderr == ""
        usage = run([program, "help" if program.name == "bbctl" else "--help"]).stdout
        assert [option for option in re.findall(r"--[a-z][a-z-]+", usage) if option not in page.stdout] == []


def test_each_entry_of_the_compilation_database_is_a_real_source_and_can_be_compiled(build):
    entries = {
        entry["file"]: entry for entry in json.loads((build.root / "compile_commands.json").read_text())
    }
    assert entries.keys() >= {str(path.relative_to(CHECKOUT)) for path in CHECKOUT.glob("[acl]*/**/*.c")}
    for name in ("app/bbtarget/main.c", "client/fio/options.c", "lib/fabric/private.c"):
        run([*shlex.split(entries[name]["command"]), "-fsyntax-only"], cwd=entries[name]["directory"])


@pytest.mark.skipif(not os.environ.get("BB_TEST_CLONE"), reason="runs in make test-clone")
def test_a_clone_installs_and_runs_the_demo_when_it_is_gone(build, tmp_path):
    run(["git", "clone", "-q", "--depth=1", f"file://{CHECKOUT}", tmp_path / "clone"])
    make("install", "BUILD=build", f"DESTDIR={tmp_path}", "PREFIX=/opt/bb", checkout=tmp_path / "clone")
    run(["rm", "-rf", tmp_path / "clone"])
    check_demo(run_on_a_copy(build, tmp_path, f"cp -a /mnt/given/opt/bb /opt; /opt/bb/bin/{DEMO}"), tmp_path)
