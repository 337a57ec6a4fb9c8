"""bbrun."""

import os
import shutil

import pytest

from bbperf.process import run


def test_each_option_sets_its_variable(build):
    options = ["--job-id", "a b", "--job-size=4", "--bandwidth", "1.5 GB/s", "--mount", "/burst"]
    shown = run(
        [build.bbrun, *options, "printenv", "BBIO_JOB_ID", "BBIO_JOB_SIZE", "BBIO_BANDWIDTH", "BBIO_MOUNT"]
    )
    assert shown.stdout.splitlines() == ["a b", "4", "1.5 GB/s", "/burst"]


def test_options_after_the_command_are_the_commands(build):
    assert run([build.bbrun, "echo", "--job-size", "x"]).stdout == "--job-size x\n"


def test_the_command_replaces_bbrun_and_keeps_its_status(build):
    shell = run([build.bbrun, "sh", "-c", "echo $$; exit 42"], check=False)
    assert (shell.returncode, int(shell.stdout)) == (42, shell.pid)


def test_another_preload_stays_and_ours_is_added_once(build):
    shown = run([build.bbrun, build.bbrun, "printenv", "LD_PRELOAD"], env={"LD_PRELOAD": "libm.so.6"})
    assert shown.stdout == f"libm.so.6:{build.preload}\n"


def test_the_library_is_found_through_a_link_to_bbrun(build, scratch):
    (scratch / "link").symlink_to(build.bbrun)
    assert run([scratch / "link", "printenv", "LD_PRELOAD"]).stdout == f"{build.preload}\n"


def test_a_copy_without_its_library_says_so(build, scratch):
    (scratch / "bin").mkdir()
    bbrun = run([shutil.copy(build.bbrun, scratch / "bin"), "true"], check=False)
    assert bbrun.returncode == 125 and f"{scratch}/lib/libbbio.so" in bbrun.stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 125, "no command"),
        (["--colour", "true"], 125, "--colour is not an option"),
        (["--job-size=2", "-xs", "true"], 125, "-x is not an option"),
        (["--munge-socket", "here", "true"], 125, "is not an absolute path"),
        (["--servers"], 125, "--servers needs a value"),
        (["--job-size", "0", "true"], 125, '--job-size: "0"'),
        (["--bandwidth", "fast", "true"], 125, '--bandwidth: "fast"'),
        ([os.devnull], 126, "Permission denied"),
        (["/no/such/command"], 127, "/no/such/command: command not found"),
    ],
)
def test_a_failure_is_one_line_and_a_shells_status(build, words, status, cause):
    bbrun = run([build.bbrun, *words], check=False)
    assert bbrun.returncode == status
    assert cause in bbrun.stderr and bbrun.stderr.count("\n") == 1


def test_a_bad_variable_is_refused_unless_an_option_replaces_it(build):
    env = {"BBIO_JOB_SIZE": "many"}
    refused = run([build.bbrun, "true"], env=env, check=False)
    assert refused.returncode == 125 and 'BBIO_JOB_SIZE: "many"' in refused.stderr
    run([build.bbrun, "--job-size", "2", "true"], env=env)


@pytest.mark.parametrize(
    "how",
    ["bbrun --servers cluster", "BBIO_SERVERS=cluster bbrun", "bbrun --servers <(sleep 0.1; cat cluster)"],
)
def test_a_cluster_file_is_read_once_so_the_command_may_leave_its_directory(build, scratch, how):
    (scratch / "cluster").write_text("a 127.0.0.1:1\nb [::1]:2 # the other\n")
    script = how.replace("bbrun", str(build.bbrun)) + " env -C / printenv BBIO_SERVERS"
    assert run(["bash", "-c", script], cwd=scratch).stdout == "127.0.0.1:1,[::1]:2\n"


def test_an_ordinary_users_command_reaches_the_target_as_its_job(target, ordinary_user):
    bbrun = [target.build.bbrun, "--servers", target.address, "--job-id", "mine", "--job-size", 3]
    run([*bbrun, "dd", "of=/bb/x"], input="hello", user=ordinary_user)
    assert run([*bbrun, "cat", "/bb/x"], user=ordinary_user).stdout == "hello"
    assert target.jobs()["mine"].items() >= {"size": 3, "user": ordinary_user, "write_bytes": 5}.items()
