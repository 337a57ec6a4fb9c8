"""What becomes of settings whose lines in a store are old or damaged."""

import re

import pytest
from every_setting import registered, settings
from records import ROOT, XATTR, Store, record
from spreading import MIB, durable, make_trees

from bbperf.process import wait_until

DAY_NS = 86400 * 10**9


@pytest.fixture
def cluster(make_cluster, scratch):
    options, how = durable(scratch, "64M")
    return make_cluster(2, *options, **how)


def pages(target):
    """The ledger's pages in the target's store, by name."""
    found = Store(target).attributes.items()
    prefix = "private.cluster.page."
    return {name.removeprefix("private."): page for (_, name), page in found if name.startswith(prefix)}


def edit(target, pattern, replacement):
    """Stops it, and makes one substitution in its ledger. Returns the page's name."""
    target.stop()
    ((name, page),) = [each for each in pages(target).items() if re.search(pattern, each[1])]
    Store(target).set(ROOT, name, re.sub(pattern, replacement, page))
    return name


def age_directory_quota(target, days):
    def earlier(match):
        return b"%s%016x" % (match[1], int(match[2], 16) - days * DAY_NS)

    edit(target, rb"(quota/directory/\d+\t)(\w+)", earlier)


def directory_quotas(target):
    return {
        each["directory"]: each["limit_bytes"]
        for each in target.rpc("bbtarget_get_quotas")
        if "directory" in each
    }


def test_a_home_that_was_off_for_a_month_gets_the_quota_that_was_set_meanwhile(cluster):
    root, home = cluster
    tree = make_trees(cluster)[home.name].removeprefix("/bb")
    home.stop()
    root.bbctl("set-quota", tree, "1M")
    age_directory_quota(root, 30)
    cluster.start()
    wait_until(lambda: directory_quotas(home) == {tree: MIB}, "the home to have the quota")


def test_only_the_quota_of_a_directory_that_is_gone_leaves_the_ledger(cluster):
    def expiry_days(target):
        lines = b"".join(pages(target).values())
        return dict(re.findall(rb"quota/directory/\d+\t\w+ (\d) (\d+)", lines))

    root, home = cluster
    trees = make_trees(cluster)
    root.bbctl("set-quota", trees[root.name].removeprefix("/bb"), "4096")
    root.bbctl("set-quota", trees[home.name].removeprefix("/bb"), "8192")
    cluster.run(f"rmdir {trees[home.name]}")
    for each in (home, root):
        each.restart()
    cluster.settle()
    wait_until(lambda: expiry_days(home) == {b"0": b"4096", b"7": b"8192"}, "one entry to get an expiry")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"(setting/job/a)\t", rb"\1 "),
        (rb'"size":', b"size"),
        (rb'"size"', b'"\0ize"'),
        (rb"(setting/job/a.*)\n", rb"\1"),
    ],
    ids=["no tab", "bad field", "NUL", "no newline"],
)
def test_a_damaged_line_is_logged_and_is_not_taken_for_a_deletion(cluster, pattern, replacement):
    cluster.bbctl("set-job", "a", "--size", 4)
    cluster[0].stop()
    page = edit(cluster[1], pattern, replacement)
    # The second start finds what the first has left.
    assert f'"{page}" is damaged' in cluster[1].start().log
    cluster[1].restart()
    cluster.start()
    wait_until(lambda: all("a" in registered(each) for each in cluster), "both to have the job")
    assert "damaged" not in cluster[1].restart().log


def test_a_damaged_quota_is_logged_and_does_not_clear_the_limit(cluster):
    cluster.bbctl("set-quota", 1234, "1M")
    cluster[1].stop()
    edit(cluster[0], rb"(quota/user/1234\t\w+ 0 )\d+", rb"\1much")
    assert "cannot apply quota/user/1234: its record is damaged" in cluster[0].start().log
    assert settings(cluster[0])["quotas"] == {"1234": MIB}


def test_a_quota_of_another_size_is_logged_until_it_is_set_again(on_file):
    target = on_file()
    target.run("mkdir /bb/project")
    target.stop()
    store = Store(target)
    for ino, name in ((ROOT, b"quota.1234"), (store.inode("project"), b"quota.")):
        store.commit(record(XATTR, len(name), ino, name, bytes(12)))
    assert re.findall(r"the quota of (\w+) is damaged", target.start().log) == ["1234", "project"]
    for owner in (1234, "/project"):
        target.bbctl("set-quota", owner, "1M")
    assert "damaged" not in target.restart().log


def test_a_damaged_eviction_is_logged_and_costs_no_other(on_file):
    target = on_file()
    target.bbctl("evict", "rogue", "--for", "1h")
    target.stop()
    store = Store(target)
    damaged = [b"2 5 job", b"1 soon job", b"1 5", b"1 5 " + b"j" * 400, b"1 5 j\0b", b"?"]
    for number, value in enumerate(damaged, 1):
        store.set(ROOT, f"eviction.{number}", value)
    assert len(re.findall(r'"eviction\.[1-6]" is damaged', target.start().log)) == len(damaged)
    assert "evicted" in target.run("echo >/bb/x", env=target.env(job_id="rogue"), check=False).refusal
