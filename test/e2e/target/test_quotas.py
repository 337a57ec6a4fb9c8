"""Capacity quotas, as an operator sets them and a user meets them."""

import pwd

import pytest

MIB = 2**20
FULL = "Disk quota exceeded"


def test_a_users_quota_holds_through_a_crash(on_file, ordinary_user):
    target = on_file()
    target.bbctl("set-quota", ordinary_user, "2M")
    target.kill()
    target.restart()

    def attempt(command):
        ended = target.run(command, user=ordinary_user, check=False)
        return ended.refusal if ended.returncode or ended.stderr else ""

    assert FULL in attempt("fallocate -l 3M /bb/a")
    assert FULL in attempt("dd if=/dev/zero of=/bb/a bs=1M count=3")
    uid = pwd.getpwnam(ordinary_user).pw_uid
    assert target.rpc("bbtarget_get_quotas") == [{"uid": uid, "used_bytes": 2 * MIB, "limit_bytes": 2 * MIB}]
    assert target.bbctl("quotas").stdout.splitlines()[1].split() == [ordinary_user, "2", "MiB", "2", "MiB"]
    target.bbctl("set-quota", uid, "0")
    assert attempt("dd if=/dev/zero of=/bb/a bs=1M count=3 status=none") == ""


def test_mv_copies_a_tree_into_a_directory_with_a_quota(target):
    target.run("mkdir -p /bb/project /bb/tree/sub; head -c 1M /dev/zero >/bb/tree/sub/a")
    target.bbctl("set-quota", "/project/", "1.5M")
    target.run("mv /bb/tree /bb/project")
    assert FULL in target.run("cp /bb/project/tree/sub/a /bb/project/b", check=False).refusal
    target.run("rm /bb/project/b")
    quota = {"directory": "/project", "used_bytes": MIB, "limit_bytes": 3 * MIB // 2}
    assert quota in target.rpc("bbtarget_get_quotas")


@pytest.mark.parametrize("owner", ["/", "/none", "/file", "/top/sub", "no-such-user"])
def test_a_quota_for_anything_else_is_refused_by_name(shared_target, owner):
    shared_target.run("mkdir -p /bb/top/sub; touch /bb/file")
    refused = shared_target.bbctl("set-quota", owner, "1G", check=False)
    assert refused.returncode != 0
    assert f'"{owner}" is not a' in refused.stderr
