"""
churn.py plant DIRECTORY: makes a small tree.
churn.py run SEED COUNT LOCAL OTHER: makes the same random calls in both, and compares the answers.
"""

import ctypes
import os
import random
import sys

NAMES = "abcd"
SPAN = 3 << 20
libc = ctypes.CDLL(None, use_errno=True)


def plant(top):
    draw = random.Random(0)
    for directory in ("", "a", "a/a", "b"):
        os.makedirs(f"{top}/{directory}", exist_ok=True)
        for name in "cd":
            with open(f"{top}/{directory}/{name}", "wb") as file:
                file.write(draw.randbytes(draw.randrange(SPAN)))


def on_file(flags, action):
    def call(path, *arguments):
        fd = os.open(path, flags | os.O_NOFOLLOW, 0o644)
        try:
            return action(fd, *arguments)
        finally:
            os.close(fd)

    return call


def exchange(first, second):
    if libc.renameat2(-100, first.encode(), -100, second.encode(), 2) != 0:
        raise OSError(ctypes.get_errno(), "exchange")


def read_after_unlink(path):
    return on_file(os.O_RDONLY, lambda fd: (os.unlink(path), os.pread(fd, SPAN, 0)))(path)


def draw_call(draw, local):
    """A function, its paths, and its other arguments."""
    found = [(top[len(local) :], dirs, files) for top, dirs, files in os.walk(local)]
    directories = sorted(top for top, _, _ in found)
    files = sorted(f"{top}/{name}" for top, _, names in found for name in names) or ["/none"]
    new = f"{draw.choice(directories)}/{draw.choice(NAMES)}"
    file, known = draw.choice(files), draw.choice(files + directories[1:])
    offset = draw.randrange(SPAN) // (unit := draw.choice([1, 4096, 1 << 20])) * unit
    size = draw.choice([1, 100, 4096, 70000, 1200000])
    data = draw.randbytes(size)
    return draw.choice(
        [
            *[(on_file(os.O_WRONLY, os.pwrite), [file], [data, offset])] * 3,
            *[(on_file(os.O_RDONLY, os.pread), [file], [size, offset])] * 3,
            *[(on_file(os.O_WRONLY | os.O_CREAT | os.O_TRUNC, os.write), [new], [data])] * 2,
            *[(os.rename, [known, new], [])] * 3,
            (on_file(os.O_WRONLY | os.O_APPEND, os.write), [file], [data[:5000]]),
            (on_file(os.O_WRONLY, os.ftruncate), [file], [offset]),
            (on_file(os.O_RDONLY, os.fchmod), [known], [draw.choice([0o700, 0o750, 0o755])]),
            (exchange, [known, draw.choice(files + directories[1:])], []),
            (draw.choice([os.unlink, read_after_unlink]), [file], []),
            (os.rmdir, [known], []),
            (os.mkdir if len(directories) < 8 else os.rmdir, [new], []),
            (draw.choice([os.stat, lambda path: os.symlink("nowhere", path)]), [new], []),
            (lambda path: sorted(os.listdir(path)), [draw.choice(directories)], []),
        ]
    )


def answer(function, top, paths, arguments):
    try:
        result = function(*(top + path for path in paths), *arguments)
    except OSError as error:
        return f"errno {error.errno}"
    return result.st_mode if isinstance(result, os.stat_result) else result


def run(seed, count, local, other):
    draw = random.Random(seed)
    for step in range(int(count)):
        function, paths, arguments = draw_call(draw, local)
        expected, actual = (answer(function, top, paths, arguments) for top in (local, other))
        if expected != actual:
            sys.exit(f"seed {seed}, step {step}: {function} {paths}: {expected!r:.80} but {actual!r:.80}")
        os.write(1, b".")


if __name__ == "__main__":
    {"plant": plant, "run": run}[sys.argv[1]](*sys.argv[2:])
