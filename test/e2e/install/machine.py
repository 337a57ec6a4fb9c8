"""A throwaway copy of this machine, on which things can be installed and run as the manual has them."""

import os

import pytest

from bbperf.build import CHECKOUT
from bbperf.process import run

# Changes land in memory. It has its own processes, its own loopback and no other network, and no real drive.
ENTER = r"""
cd "$1"
mount -t tmpfs tmpfs .
cd "$1"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount -t sysfs -o ro sysfs root/sys
for folder in dev run tmp var/tmp; do mount -t tmpfs tmpfs root/$folder; done
mkdir root/dev/shm root/mnt/given
for device in null zero full random urandom; do cp -a /dev/$device root/dev; done
[ ! -e /dev/fuse ] || cp -a /dev/fuse root/dev
ln -s /proc/self/fd root/dev/fd
for fd in 0:in 1:out 2:err; do ln -s fd/${fd%:*} root/dev/std${fd#*:}; done
mount --bind "$2" root/mnt/given
for hidden in "${@:4}"; do [ ! -d "root$hidden" ] || mount -t tmpfs tmpfs "root$hidden"; done
ip link set lo up
hostname io1
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp LC_ALL=C.UTF-8 \
    chroot root bash -e -o pipefail -c "cd /tmp; $3"
"""
NAMESPACES = ["unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--kill-child"]


def run_on_a_copy(build, given, script, timeout=300):
    """The folder `given` is /mnt/given there. The checkout, the build and the cache cannot be seen."""
    if os.geteuid() != 0:
        pytest.skip("needs root: it installs into a copy of this machine")
    if run([*NAMESPACES, "true"], check=False).returncode != 0:
        pytest.skip("needs namespaces: it installs into a copy of this machine")
    (given / "mount").mkdir(exist_ok=True)
    cache = build.fio.resolve().parents[1]
    command = ["bash", "-e", "-c", ENTER, "bash", given / "mount", given, script, cache, build.root, CHECKOUT]
    return run([*NAMESPACES, *command], timeout=timeout)


def make(*words, checkout=CHECKOUT, timeout=900):
    """With the variables that the suite's own make was given."""
    return run(["make", "-C", checkout, *words], timeout=timeout)
