"""
The patcher, against this system's glibc and those of other Debian releases. BB_GLIBCS may name further
folders that hold one, separated by colons.
"""

import os
import platform
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from bbperf.build import Build
from bbperf.process import run

PATCHED = ("libc.so.6", "ld-linux-x86-64.so.2", "libpthread.so.0", "librt.so.1")
ANY = "any"
NEVER_RETURNS = re.compile(r"<(__assert_fail|__stack_chk_fail|__libc_fatal|abort)(@[^+]*)?>")


def glibc_folders():
    """By version. Collected before the fixtures exist."""
    folders = [Path(name) for name in os.environ.get("BB_GLIBCS", "").split(":") if name]
    folders += [path.parent for path in Build().root.glob("test/preload/glibcs/*/**/libc.so.6")]
    folders.append(Path(re.search(r"/\S+(?=/libc[.-])", Path("/proc/self/maps").read_text())[0]))
    banner = re.compile(rb"release version (\d+\.\d+)")
    return {banner.search((folder / "libc.so.6").read_bytes())[1].decode(): folder for folder in folders}


def as_numbers(version):
    return [int(part) for part in version.split(".")]


GLIBCS = glibc_folders()
NEWER = [version for version in GLIBCS if as_numbers(version) > as_numbers(platform.libc_ver()[1])]


def register(operand):
    """The 64-bit register of which this is a part, or None."""
    if found := re.fullmatch(r"%(r\d+)[dwb]?|%[re]?(si|di|bp|sp)l?|%[re]?([a-d])[xlh]", operand):
        return found[1] or "r" + (found[2] or found[3] + "x")
    return None


class Code:
    """A second opinion, from objdump, on where instructions start and on what each site calls."""

    def __init__(self, path):
        listing = run(["objdump", "-d", "--no-show-raw-insn", path]).stdout
        lines = re.findall(
            r"^ +([0-9a-f]+):\t(?:(?:bnd|notrack|lock|data16|cs) )*(\S+) *(\S*)(.*)", listing, re.M
        )
        self.instructions = {int(address, 16): (name, operands) for address, name, operands, _ in lines}
        fatal = {int(address, 16) for address, _, _, comment in lines if NEVER_RETURNS.search(comment)}
        self.jumps_to = defaultdict(list)
        self.falls_from = defaultdict(list)
        previous = None
        for address, (name, operands) in self.instructions.items():
            if previous is not None:
                self.falls_from[address].append(previous)
            previous = (
                None if name in ("jmp", "ret", "hlt") or (name == "call" and address in fatal) else address
            )
            if name.startswith("j") and re.fullmatch("[0-9a-f]+", operands):
                self.jumps_to[int(operands, 16)].append(address)

    def sites(self):
        return [address for address, (name, _) in self.instructions.items() if name == "syscall"]

    def step_back(self, address, wanted):
        """The register's value after this instruction: a number, ANY, a register's before it, or None."""
        name, operands = self.instructions[address]
        source, _, destination = operands.rpartition(",")
        if name == "call":
            # The compiler counts on no other register after a call, so that call does not return.
            return wanted if wanted in ("rbx", "rbp", "r12", "r13", "r14", "r15") else None
        if name == "syscall" and wanted == "rax":
            return ANY
        if register(destination) != wanted or name in ("cmp", "test", "push"):
            return wanted
        if name == "xor" and source == destination:
            return 0
        if name == "mov":
            return int(source[1:], 16) if source.startswith("$") else register(source) or ANY
        return ANY

    def numbers(self, site):
        """Every value that can reach the site in %rax."""
        found, seen, pending = set(), set(), [(site, "rax")]
        while pending:
            address, wanted = pending.pop()
            for earlier in self.jumps_to[address] + self.falls_from[address]:
                value = self.step_back(earlier, wanted)
                if value == ANY or isinstance(value, int):
                    found.add(value)
                elif value and (earlier, value) not in seen:
                    seen.add((earlier, value))
                    pending.append((earlier, value))
        return found or {ANY}


def plan_for(build, library):
    """The numbers that are hooked, and for each site the range that the patcher replaces."""
    lines = [
        line.split() for line in run([build.root / "test/preload/list_sites", library]).stdout.splitlines()
    ]
    rows = [(kind, *(int(word, 16) for word in words)) for kind, *words in lines]
    hooked = {row[1] for row in rows if row[0] == "hooked"}
    return hooked, {row[2]: (row[1], row[3]) for row in rows if row[0] == "site"}


@pytest.mark.parametrize("version", GLIBCS)
def test_every_site_that_can_make_a_hooked_call_is_patched_safely(build, version):
    for library in filter(Path.exists, (GLIBCS[version] / name for name in PATCHED)):
        code = Code(library)
        hooked, patched = plan_for(build, library)
        assert set(patched) <= set(code.sites())
        assert len(patched) > 100 or library.name != "libc.so.6"
        for site in code.sites():
            where = f"{library} at {site:x}"
            if site not in patched:
                assert not code.numbers(site) & (hooked | {ANY}), where
                continue
            start, end = patched[site]
            assert end - start >= 5 and start in code.instructions and end in code.instructions, where
            assert not any(code.jumps_to[inner] for inner in range(start + 1, max(end, site + 1))), where


@pytest.mark.parametrize("version", NEWER)
def test_programs_run_on_a_newer_glibc(job, version):
    # Copied, since the user may have no way into the cache.
    folder = shutil.copytree(GLIBCS[version], job.local / "glibc")
    launch = f"{folder}/ld-linux-x86-64.so.2 --library-path {folder}"
    result = job.run(f"""
        cd $DIR; {launch} {job.program("libc_calls")} $DIR; {launch} {job.program("registers")} $DIR
        for case in storm waiting_for_lock; do rm -f log; {launch} {job.program("signals")} $case; done
        {launch} {job.program("cancel")} $LOCAL/fifo
    """)
    assert result.stderr == ""


def test_a_glibc_that_cannot_be_patched_is_refused_aloud(job, build):
    original = GLIBCS[platform.libc_ver()[1]] / "libc.so.6"
    # An unknown format for its index of functions, which a program that throws nothing does not miss.
    index = re.search(r"GNU_EH_FRAME +(\S+)", run(["readelf", "-lW", original]).stdout)[1]
    image = bytearray(original.read_bytes())
    image[int(index, 16)] = 9
    (job.local / "libc.so.6").write_bytes(image)

    result = job.run("""
        export LD_LIBRARY_PATH=$LOCAL
        /bin/echo local
        /bin/echo lost 2>/dev/null >$DIR/f && exit 1
        touch $DIR/g 2>/dev/null && exit 1
        [ ! -s $DIR/f -a ! -e $DIR/g ]
    """)
    (line,) = result.stderr.splitlines()
    assert result.stdout == "local\n" and line.startswith("libbbio: /bb is not available")
    assert f"{job.local}/libc.so.6 cannot be patched" in line
