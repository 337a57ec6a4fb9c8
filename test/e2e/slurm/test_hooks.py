"""A job's life, with the hooks called as each version of Slurm calls them, on a real target."""

import os
import pwd
import shutil
from pathlib import Path

import pytest
from hooks import HookFailed, Job, install_scripts, settings_for

from bbperf.process import run, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts for several users")


class Site:
    def __init__(self, target, folder, backing):
        self.target, self.folder, self.backing = target, folder, backing
        install_scripts(target.build, folder, **settings_for(target), squeue="echo 12 climate; :")

    def job(self, job_id, text, user="nobody", version="26.05"):
        entry = pwd.getpwnam(user)
        return Job(self.folder, job_id, text.replace("PFS", str(self.backing)), *entry[2:4], version)

    def put(self, name, text):
        (self.backing / name).parent.mkdir(exist_ok=True)
        (self.backing / name).write_text(text)

    def run(self, script, env, **how):
        return self.target.run(script, env=env, user="nobody", **how)

    def contents(self):
        return self.target.run("ls /bb").stdout.split()


@pytest.fixture
def site(make_target, tmp_path, scratch):
    return Site(make_target("--backing", scratch), tmp_path, scratch)


STAGED = """#DW jobdw capacity=1.5MiB
#DW stage_in type=directory source="PFS/in put" destination=$DW_JOB_STRIPED/in
#DW stage_out type=file source=$DW_JOB_STRIPED/result destination=PFS/out/result
"""


@pytest.mark.parametrize("version", ["22.05", "23.02", "24.05"])
def test_a_job_is_set_up_staged_and_torn_down(site, version):
    site.put("in put/a", "input\n")
    job = site.job(41, STAGED, version=version)
    env = job.start()
    assert job.call("real_size") == str(3 << 19) and "FREE" in job.call("get_status")
    true = {"user": "nobody", "owner_uid": 65534, "size": 12, "account": "climate", "registered": True}
    assert site.target.jobs()["41"].items() >= true.items()
    site.run('tr a-z A-Z <"$DW_JOB_STRIPED/in/a" >"$BB_JOB_DIR/result"', env | {"BBIO_JOB_SIZE": 999})
    assert site.target.jobs()["41"]["size"] == 12
    assert "quota" in site.run("head -c 2M /dev/zero >$BB_JOB_DIR/big", env, check=False).refusal
    assert site.target.run("ls /bb/job-41", user="daemon", check=False).returncode != 0
    job.finish()
    result = site.backing / "out/result"
    assert (result.read_text(), result.owner()) == ("INPUT\n", "nobody")
    assert site.contents() == [] and not list(site.folder.glob("bbtarget.job.*"))
    assert not site.target.jobs().get("41", {}).get("registered")
    job.call("job_teardown")


def test_a_failed_stage_out_keeps_the_data_through_any_teardown_until_one_succeeds(site):
    site.put("in put/a", "")
    (site.backing / "out").mkdir(0o755)
    job = site.job(42, STAGED)
    env = job.start()
    site.run("echo precious >$BB_JOB_DIR/result", env)
    with pytest.raises(HookFailed, match="out/result.*Permission denied.*the data stays"):
        job.finish()
    job.call("job_teardown", hurry="true")
    job.call("setup")  # it is queued again, and cancelled
    job.call("job_teardown", hurry="true")
    assert site.run("cat $BB_JOB_DIR/result", env).stdout == "precious\n"
    shutil.chown(site.backing / "out", "nobody")
    job.start()
    job.finish()
    assert (site.backing / "out/result").read_text() == "precious\n" and site.contents() == []


def test_what_a_run_left_with_no_stage_out_is_still_kept_when_the_job_is_queued_again(site):
    site.put("in put/a", "")
    job = site.job(52, STAGED)
    site.run("echo precious >$BB_JOB_DIR/result", job.start())
    job.call("job_teardown")
    job.call("setup")
    job.call("job_teardown")
    assert site.run("cat /bb/job-52/result", {}).stdout == "precious\n"


def test_a_kept_buffer_is_not_staged_in_again_but_a_lost_one_is(site):
    site.put("in put/a", "input\n")
    job = site.job(53, STAGED)
    site.run("echo checkpoint >$BB_JOB_DIR/in/a", job.start())
    job.call("job_teardown")
    assert site.run("cat $BB_JOB_DIR/in/a", job.start()).stdout == "checkpoint\n"
    job.call("job_teardown")
    site.target.bbctl("remove", "/job-53")
    assert site.run("cat $BB_JOB_DIR/in/a", job.start()).stdout == "input\n"


IN_PERSISTENT = """#BB create_persistent name=db capacity=1M
#DW stage_in source=PFS/in/a destination=$BB_PERSISTENT_db/a
#DW stage_out source=$BB_PERSISTENT_db/a destination=PFS/out/a
"""


def test_a_persistent_buffer_is_not_staged_in_again_until_it_has_been_staged_out(site):
    site.put("in/a", "input\n")
    (site.backing / "out").mkdir(0o755)
    job = site.job(58, IN_PERSISTENT)
    site.run("echo precious >$BB_PERSISTENT_db/a", job.start())
    job.call("job_teardown", hurry="true")
    job.start()
    with pytest.raises(HookFailed, match="the data stays"):
        job.finish()
    job.call("job_teardown")
    shutil.chown(site.backing / "out", "nobody")
    job.start()
    job.finish()
    assert (site.backing / "out/a").read_text() == "precious\n"
    assert not list(site.folder.glob("bbtarget.job.*"))


def test_of_a_jobs_buffers_only_the_lost_one_is_staged_in_again(site):
    site.put("in/a", "input\n")
    job = site.job(59, IN_PERSISTENT + "#DW jobdw capacity=1M\n#DW stage_in source=PFS/in/a destination=a")
    both = "$BB_JOB_DIR/a $BB_PERSISTENT_db/a"
    env = job.start()
    for lost, found in (("/job-59", "input\nwritten\n"), ("/persistent-db", "written\ninput\n")):
        site.run(f"echo written | tee {both}", env)
        job.call("job_teardown")
        site.target.bbctl("remove", lost)
        assert site.run(f"cat {both}", job.start()).stdout == found


def test_a_job_is_staged_as_its_uid_even_if_that_is_another_accounts_name(site):
    if run(["unshare", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("needs namespaces: root may not mount")
    accounts = site.folder / "passwd"
    accounts.write_text(Path("/etc/passwd").read_text() + "65534:x:61002:61002::/:/bin/false\n")
    settings = settings_for(site.target)
    settings["helper"] = f"unshare --mount sh -ec 'mount --bind {accounts} /etc/passwd; {settings['helper']}'"
    install_scripts(site.target.build, site.folder, **settings)
    site.put("in put/a", "")
    assert site.run("stat -c %u $BB_JOB_DIR/in/a", site.job(60, STAGED).start()).stdout == "65534\n"


@pytest.mark.parametrize(("version", "hook"), [("22.05", "setup"), ("23.02", "job_process")])
def test_a_job_of_roots_is_refused_and_leaves_nothing_to_tear_down(site, version, hook):
    job = site.job(61, STAGED, "root", version)
    with pytest.raises(HookFailed, match="root's jobs get no buffer"):
        job.call(hook)
    assert not list(site.folder.glob("bbtarget.job.*"))
    job.call("job_teardown")


def test_a_buffer_is_not_taken_for_missing_while_a_target_is_down(make_cluster, tmp_path, scratch):
    cluster = make_cluster(2)
    job = Site(cluster[0], tmp_path, scratch).job(62, "#DW persistentdw name=db")
    cluster[1].kill()
    for hook in ("real_size", "setup"):
        with pytest.raises(HookFailed, match=f"cannot tell whether /.* exists: {cluster[1].name}: "):
            job.call(hook)


def test_a_persistent_buffer_is_not_destroyed_under_a_job_that_uses_it(site):
    user = site.job(54, "#BB create_persistent name=db capacity=1M")
    env = user.start()
    early, late = (site.job(n, "#DW jobdw capacity=1M\n#BB destroy_persistent name=db") for n in (55, 56))
    early.start()
    with pytest.raises(HookFailed, match="job 54 uses the persistent buffer db"):
        early.finish()
    early.call("job_teardown")
    site.run("touch $BB_PERSISTENT_db/x", env)
    assert site.contents() == ["persistent-db"]
    user.finish()
    late.start()
    late.call("data_out")
    with pytest.raises(HookFailed, match="job 56 destroys the persistent buffer db"):
        site.job(57, "#DW persistentdw name=db").start()
    late.call("job_teardown")
    assert site.contents() == []


def test_a_stage_in_has_only_the_users_rights_and_a_cancelled_job_leaves_nothing(site):
    site.put("in put/secret", "x")
    (site.backing / "in put/secret").chmod(0o600)
    job = site.job(43, STAGED)
    with pytest.raises(HookFailed, match="secret.*Permission denied"):
        job.start()
    job.script.unlink()
    job.call("job_teardown", hurry="true")
    assert site.contents() == []


def test_a_directory_of_another_user_is_neither_used_nor_removed(site):
    site.target.run("mkdir /bb/job-44", user="daemon")
    job = site.job(44, "#DW jobdw capacity=1M")
    with pytest.raises(HookFailed, match="belongs to uid 1"):
        job.start()
    job.call("job_teardown", hurry="true")
    assert site.contents() == ["job-44"]


def test_a_persistent_buffer_outlives_jobs_and_only_its_owner_destroys_it(site):
    maker = site.job(45, "#BB create_persistent name=my-db capacity=1M")
    site.run("echo kept >$DW_PERSISTENT_STRIPED_my_db/x", maker.start())
    maker.finish()
    for number, text, user, cause in (
        (46, "#DW persistentdw name=other", "nobody", "no persistent buffer other"),
        (47, "#BB destroy_persistent name=my-db", "daemon", "belongs to uid 65534"),
        (48, "#BB create_persistent name=my-db capacity=1G", "daemon", "belongs to uid 65534"),
    ):
        with pytest.raises(HookFailed, match=cause):
            site.job(number, text, user).start()
    last = site.job(
        49,
        "#DW persistentdw name=my-db\n#BB destroy_persistent name=my-db\n"
        "#DW stage_out source=$DW_PERSISTENT_STRIPED_my_db destination=PFS/db",
    )
    assert site.run("cat $BB_PERSISTENT_my_db/x", last.start()).stdout == "kept\n"
    last.finish()
    assert (site.backing / "db/x").read_text() == "kept\n" and site.contents() == []


CACHED = "#DW jobdw type=cache capacity=10M pfs=PFS/project"


def test_a_cache_is_drained_and_neither_purge_nor_teardown_touches_the_backing_files(site):
    site.put("project/old", "old\n")
    shutil.chown(site.backing / "project", "nobody")
    job = site.job(50, CACHED)
    site.run("cd $DW_JOB_STRIPED_CACHE; cp old new", job.start())
    assert "left out, as a cache: /job-50" in site.target.bbctl("purge", "--older-than", 0).stdout
    assert (
        "lies in a cache" in site.target.bbctl("purge", "/job-50/old", "--older-than", 0, check=False).refusal
    )
    assert site.target.bbctl("remove", "/job-50", check=False).returncode == 1
    job.finish()
    assert {path.name: path.read_text() for path in (site.backing / "project").iterdir()} == {
        "old": "old\n",
        "new": "old\n",
    }
    assert site.contents() == []


def test_jobs_share_a_directory_through_read_only_caches_and_a_second_writer_is_told_so(site):
    site.put("project/input", "input\n")
    shutil.chown(site.backing / "project", "nobody")
    writer, second = site.job(60, CACHED), site.job(61, CACHED)
    writer.start()
    with pytest.raises(HookFailed, match=r"a writable cache: /bb/job-60, .*read_only=yes in its jobdw"):
        second.call("setup")
    second.call("job_teardown", hurry="true")
    assert site.contents() == ["job-60"]

    readers = [site.job(job_id, f"{CACHED} read_only=yes") for job_id in (62, 63)]
    for env in [reader.start() for reader in readers]:
        ran = site.run("cd $DW_JOB_STRIPED_CACHE; cat input; rm -f input", env, check=False)
        assert ran.stdout == "input\n" and "Read-only file system" in ran.stderr
    for job in (*readers, writer):
        job.finish()
    second.start()
    second.finish()
    assert os.listdir(site.backing / "project") == ["input"] and site.contents() == []


@pytest.mark.parametrize("hurries", [False, True])
def test_a_teardown_after_a_conflict_keeps_both_sides_and_names_them(site, hurries):
    site.put("project/other", "")
    shutil.chown(site.backing / "project", "nobody")
    job = site.job(64, CACHED)
    env = job.start()
    site.run("ls $BB_JOB_DIR", env)
    site.put("project/result", "theirs\n")
    site.run("echo mine >$BB_JOB_DIR/result", env)
    named = r"project/result: Conflict: .* the cache's version is /bb/job-64/result"
    if hurries:
        with pytest.raises(HookFailed, match=named):
            job.call("job_teardown", hurry="true")
    else:
        job.call("post_run")
        with pytest.raises(HookFailed, match=f"{named}.*the data stays in the buffer"):
            job.call("data_out")
        job.call("job_teardown", hurry="true")

    site.run("mv $BB_JOB_DIR/result $BB_JOB_DIR/mine", env)
    site.target.bbstage("uncache", "/bb/job-64", user="nobody")
    job.call("job_teardown", hurry="true")
    found = {path.name: path.read_text() for path in (site.backing / "project").iterdir()}
    assert found == {"other": "", "result": "theirs\n", "mine": "mine\n"}


def test_a_job_on_a_cluster_gets_its_quota_and_one_accounting_record(make_cluster, tmp_path, scratch):
    cluster = make_cluster(3, "--backing", scratch)
    site = Site(cluster[1], tmp_path, scratch)
    site.put("in put/a", "x" * (3 << 20))
    job = site.job(51, STAGED.replace("1.5MiB", "8M"))
    env = job.start()
    site.run("cp $BB_JOB_DIR/{in/a,result}", env)
    assert "quota" in site.run("head -c 9M /dev/zero >$BB_JOB_DIR/big", env, check=False).refusal
    job.finish()
    assert (scratch / "out/result").read_text() == "x" * (3 << 20) and site.contents() == []
    cluster.rpc("fairshare_set_options", job_timeout_sec=0)
    wait_until(lambda: all("51" not in each.jobs() for each in cluster), "the job to end everywhere")
    (record,) = cluster.bbctl("accounting", "51").stdout.splitlines()[1:]
    assert record.split()[:2] == ["51", "nobody"]
