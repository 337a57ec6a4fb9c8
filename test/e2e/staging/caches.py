"""What the tests of caches share."""

import math
import sys


def status(target, directory="/bb/c", **how):
    lines = target.bbstage("status", directory, check=False, **how).stdout.splitlines()
    return {
        key: int(value) if value.isdigit() else value for key, value in (line.split(": ") for line in lines)
    }


def python(target, code, **how):
    return target.run([sys.executable, "-c", "import errno, os\n" + code], **how).stdout


def free_bytes(target):
    return math.prod(map(int, target.run("stat -f -c '%f %S' /bb").stdout.split()))
