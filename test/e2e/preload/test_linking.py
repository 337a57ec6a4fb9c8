"""Programs whose libraries lie on the mount."""

import shutil

import pytest

from bbperf.process import run

INNER = "int inner(void) { return 40; }"
OUTER = "int inner(void); int outer(void) { return inner() + 2; }"
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int outer(void);
int main(void)
{
    char self[4096] = "";
    readlink("/proc/self/exe", self, sizeof(self) - 1);
    printf("%d %s\n", outer(), self);
    return chdir(getenv("DIR")) != 0 || fclose(fopen("made", "w")) != 0;
}
"""


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    """bin/plain, and bin/relative, which finds lib/ from its own place."""
    top = tmp_path_factory.mktemp("application")
    top.chmod(0o755)
    (top / "bin").mkdir()
    (top / "lib").mkdir()
    for made, source, options in [
        ("lib/libinner.so", INNER, ["-shared"]),
        ("lib/libouter.so", OUTER, ["-shared", "-fPIC", "-linner", "-Wl,-rpath,$ORIGIN"]),
        ("bin/plain", MAIN, ["-lm", "-louter"]),
        ("bin/relative", MAIN, ["-lm", "-louter", "-Wl,-rpath,$ORIGIN/../lib"]),
    ]:
        run(["cc", "-xc", "-", "-o", made, "-Llib", "-Wl,--no-as-needed", *options], input=source, cwd=top)
    return top


@pytest.fixture
def job(job, application):
    shutil.copytree(application, job.local / "app")
    job.run("cp -r app/. $DIR")
    shutil.rmtree(job.local / "app/lib")
    return job


def test_a_local_program_finds_them_by_ld_library_path_and_then_uses_the_mount(job):
    shown = job.run("LD_LIBRARY_PATH=/nowhere:$DIR/lib app/bin/plain >$DIR/out; cat $DIR/out $DIR/made")
    assert (shown.stdout, shown.stderr) == (f"42 {job.local}/app/bin/plain\n", "")


def test_a_program_on_the_mount_finds_them_from_its_own_place_and_knows_that(job):
    shown = job.run("ln -s $DIR/bin/relative link; ./link; cd $DIR; bin/relative")
    assert (shown.stdout, shown.stderr) == (f"42 {job.dir}/bin/relative\n" * 2, "")


@pytest.mark.parametrize("way", ["path", "PATH", "LD_LIBRARY_PATH"])
def test_bbrun_starts_either_itself(job, build, way):
    command, env = {
        "path": (f"{job.dir}/bin/relative", {}),
        "PATH": ("relative", {"PATH": f"/usr/bin:{job.dir}/bin"}),
        "LD_LIBRARY_PATH": ("app/bin/plain", {"LD_LIBRARY_PATH": f"{job.dir}/lib"}),
    }[way]
    assert job.run([build.bbrun, command], env={**env, "LD_PRELOAD": ""}).stdout.startswith("42 ")


def test_other_programs_get_no_auditor_and_a_missing_library_is_named(job):
    assert job.run("cp /usr/bin/env $DIR; LD_LIBRARY_PATH=/bbx:/x/bb $DIR/env").stdout.count("LD_AUDIT") == 0
    assert job.run("export LD_LIBRARY_PATH=$DIR; env env env").stdout.count("LD_AUDIT") == 1
    assert (
        "libinner.so: cannot open"
        in job.run("rm $DIR/lib/libinner.so; $DIR/bin/relative", check=False).refusal
    )


def test_a_scripts_interpreter_may_lie_on_the_mount_too(job):
    shown = job.run("""
        cd $DIR; cp /bin/dash .
        printf '#!%s/dash -u\\necho $0 $1 $-' $DIR >script
        echo "#!$DIR/script" >nested; chmod +x script nested
        ./script one
        $PY -m venv --without-pip --copies venv
        printf '#!%s/venv/bin/python\\nimport sys; print(sys.prefix)' $DIR >tool; chmod +x tool; ./tool
        ./nested || true
    """)
    assert shown.stdout == f"./script one u\n{job.dir}/venv\n"
    assert "Too many levels" in shown.stderr
