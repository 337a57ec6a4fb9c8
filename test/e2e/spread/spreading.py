"""What the tests of placement, faults and draining share."""

import sys
import textwrap

from bbperf.process import wait_until

MIB = 1 << 20

# Each 4 KiB of pattern(seed, offset, size) says where it belongs, and none of it is zero.
PRELUDE = """
import errno, os, sys, time
MIB = 1 << 20

def pattern(seed, offset, size):
    blocks = range(offset // 4096, (offset + size + 4095) // 4096)
    whole = b"".join(b"%07d-%07d\\n" % (seed, block) * 256 for block in blocks)
    return whole[offset % 4096 :][:size]

def write(path, seed, size):
    with open(path, "wb", buffering=0) as file:
        assert file.write(pattern(seed, 0, size)) == size

def check(path, seed, size):
    with open(path, "rb") as file:
        assert file.read() == pattern(seed, 0, size), path

def fails(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None

def step(name):
    print(name, flush=True)
    while not os.path.exists(os.path.join(sys.argv[1], name)):
        time.sleep(0.005)
"""


def program(script, signals=""):
    """In `script`, step(NAME) says NAME and waits for a file of that name in the directory `signals`."""
    return [sys.executable, "-IS", "-c", PRELUDE + textwrap.dedent(script), signals]


def python(through, script, user=None, **settings):
    """Runs it under the preload, and returns what it printed. Its files go round all the targets."""
    settings.setdefault("stripe_count", 64)
    return through.run(program(script), env=through.env(**settings), user=user).stdout


def reach(process, name):
    def is_there():
        if process.returncode is not None:
            raise process.failure(f"ended before the step {name}")
        return name in process.stdout.split()

    wait_until(is_there, f"the step {name}")


def durable(scratch, size="160M"):
    """make_cluster's arguments for devices that outlast their targets."""
    return ("--size", size), {"devices": lambda name: [scratch / name]}


def layout(through, path):
    """The lines of a file's layout, as lists of words."""
    text = python(through, f"print(os.getxattr({path!r}, 'bbtarget.layout').decode(), end='')")
    return [line.split() for line in text.splitlines()]


def zones(through, path):
    """For each zone, how many of its slots each target has."""
    lines = [line[3:] for line in layout(through, path) if line[0] == "zone"]
    return [{name: int(slots) for name, slots in (word.split("=") for word in line)} for line in lines]


def make_trees(cluster, stem="d"):
    """Makes top-level directories until each target that runs has one. Returns their paths, by target."""
    script = f"""
        found = {{}}
        for number in range(200):
            path = f"/bb/{stem}{{number}}"
            os.mkdir(path)
            os.chmod(path, 0o777)
            home = os.getxattr(path, "bbtarget.layout").split()[1].decode()
            if found.setdefault(home, path) != path:
                os.rmdir(path)
            if len(found) == {sum(each.running for each in cluster)}:
                break
        for pair in found.items():
            print(*pair)
    """
    return dict(line.split() for line in python(cluster, script).splitlines())


def used_bytes(target):
    status = target.status()
    return status["total_bytes"] - status["free_bytes"]


def member(through, name):
    return {each["name"]: each for each in through.rpc("bbtarget_get_cluster")["members"]}[name]


def wait_for_view(cluster):
    """Until every target that runs knows which others do, and their stores."""
    running = [each for each in cluster if each.running]
    for other in cluster:
        own = member(other, other.name)["incarnation"] if other.running else None
        for target in running:

            def agrees(target=target, other=other, own=own):
                seen = member(target, other.name)
                return seen["up"] == other.running and own in (None, seen["incarnation"])

            wait_until(agrees, f"{target.name} to know of {other.name}")


def assert_nothing_is_left(targets):
    """Each store keeps only its root, and the directory of its objects."""
    for target in targets:
        wait_until(
            lambda target=target: used_bytes(target) == 0 and member(target, target.name)["files"] <= 2,
            f"{target.name} to be empty",
            30,
        )
