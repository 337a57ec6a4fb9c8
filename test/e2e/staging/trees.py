"""A tree with one of everything, and a description of a tree that can be compared."""

import hashlib
import json
import os
import random
import stat
import sys
from pathlib import Path

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def plant(top):
    (top / "a/deep/er").mkdir(parents=True)
    (top / "empty directory").mkdir(mode=0o750)
    for size in (0, 1, 4095, 4097, 70000, MIB, 3 * MIB + 5):
        (top / f"a/{size}").write_bytes(noise(size, size))
    (top / "a/deep/er/line\nbreak and ünï").write_text("odd")
    (top / ("n" * 255)).write_text("long")
    with open(top / "sparse", "wb") as file:
        for offset in (MIB + 7, 40 * MIB):
            file.seek(offset)
            file.write(noise(5000, offset))
        file.truncate(48 * MIB)
    os.link(top / "a/70000", top / "a/deep/second name")
    os.link(top / "a/70000", top / "third")
    for name, points_to in (("relative", "a/1"), ("dangling", "/no/such"), ("up", "../..")):
        (top / name).symlink_to(points_to)
    (top / "a/1").chmod(0o444)
    (top / "a/4095").chmod(0o4755)
    for index, path in enumerate(sorted(top.rglob("*"))):
        os.utime(path, ns=(0, 10**18 + index * 1234567), follow_symlinks=False)
    (top / "a/deep").chmod(0o555)


def describe(top, times=True):
    found = {}
    for directory, directories, files in os.walk(top):
        for path in (Path(directory, name) for name in directories + files):
            st = path.lstat()
            facts = {"mode": oct(st.st_mode), "mtime": st.st_mtime_ns if times else None}
            if stat.S_ISLNK(st.st_mode):
                facts["target"] = os.readlink(path)
            elif stat.S_ISREG(st.st_mode):
                facts["data"] = hashlib.md5(path.read_bytes()).hexdigest()
            found[str(path.relative_to(top))] = facts
    return found


def describe_in_buffer(target, top, **how):
    code = Path(__file__).read_text()
    return json.loads(target.run([sys.executable, "-c", code, top], **how).stdout)


if __name__ == "__main__":
    json.dump(describe(sys.argv[1]), sys.stdout)
