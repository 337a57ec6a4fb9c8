"""Random calls on the mount and in a local directory give the same results. See differential/."""

import pytest

from bbperf.process import run

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm", "an I/O node")


def differential(build, local, tested, first_seed, seeds):
    return [build.root / "test/posix/differential", "--seed", first_seed, "--seeds", seeds, local, tested]


@pytest.mark.parametrize("first_seed", [1000, 2000])
def test_the_preload_is_like_a_local_directory(shared_target, scratch, first_seed):
    """As several users if the suite runs as root."""
    assert shared_target.run(differential(shared_target.build, scratch, "/bb", first_seed, 6)).stderr == ""


def test_it_is_so_for_a_process_that_never_was_root(shared_target, scratch, ordinary_user):
    shared_target.run(differential(shared_target.build, scratch, "/bb", 4000, 6), user=ordinary_user)


def test_a_difference_is_caught_with_its_seed(build, scratch, ordinary_user):
    unlike = run(differential(build, scratch, "/proc", 7, 1), user=ordinary_user, check=False)
    assert unlike.returncode == 1
    assert "replay it with --seed 7 --calls 1000" in unlike.stdout
