"""The check of the layers, on small trees that each break one rule."""

import re
import subprocess
import sys

import pytest

from bbperf.build import CHECKOUT

CHECKER = CHECKOUT / "scripts/lint/layers.py"
RULES = CHECKER.with_suffix(".toml").read_text().partition("\n[[exceptions]]\n")[0]


def function(name, *callees):
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return f"{declarations}void {name}(void) {{ {''.join(f'{callee}();' for callee in callees)} }}\n"


def exception(file, rule, symbol, reason="a test"):
    return f'\n[[exceptions]]\nfile = "{file}"\nrule = "{rule}"\nsymbol = "{symbol}"\nreason = "{reason}"\n'


def ring(folder, count):
    return {f"{folder}/f{i}.c": function(f"f{i}", f"f{(i + 1) % count}") for i in range(count)}


@pytest.fixture
def check(scratch):
    """Compiles the files, and returns what the project's rules have against them."""

    def run(files, *, more_rules="", only="", unbuilt=()):
        for name, text in {**files, "system/spdk/env.h": "", "rules.toml": RULES + more_rules}.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text)
        sources = [name for name in files if name.endswith(".c")]
        for source in set(sources) - set(unbuilt):
            (scratch / "obj" / source).parent.mkdir(parents=True, exist_ok=True)
            flags = ["-w", "-fPIC", "-fno-builtin", "-Ilib", "-isystem", "system", "-MMD", "-MP"]
            subprocess.run(["cc", *flags, "-c", "-o", f"obj/{source}.o", source], cwd=scratch, check=True)
        words = [CHECKER, "--rules", "rules.toml", "--objects", "obj", "--only", only, *sources]
        result = subprocess.run([sys.executable, "-B", *words], cwd=scratch, capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        return result.stdout + result.stderr if result.returncode != 0 else None

    return run


def test_references_and_includes_may_go_down(check):
    files = {
        "lib/util/a.h": "",
        "lib/util/a.c": function("low"),
        "lib/meta/b.c": '#include "util/a.h"\n' + function("middle", "low"),
        "app/bbtarget/c.c": function("main", "middle", "low"),
    }
    assert check(files) is None


@pytest.mark.parametrize(
    ("user", "used"),
    [
        ("lib/store", "lib/rpc"),
        ("lib/data", "lib/meta"),
        ("lib/meta", "lib/data"),
        ("lib/meta/clients", "lib/meta"),
        ("lib/bbfs", "lib/proto"),
        ("lib/target", "app/bbtarget"),
        ("app/bbtarget", "client/libbbio/core"),
        ("client/bbrun", "lib/cluster"),
        ("client/libbbio/core", "client/libbbio/preload"),
    ],
)
def test_a_reference_may_not_go_up_or_sideways(check, user, used):
    said = check({f"{user}/a.c": function("caller", "callee"), f"{used}/b.c": function("callee")})
    assert f"{user}/a.c: [layer] references callee of {used}/b.c: {user} may not use {used}\n" in said


def test_a_pointer_in_a_table_is_a_reference(check):
    table = "void callee(void);\nvoid (*const table[])(void) = {callee};\n"
    assert "references callee" in check({"lib/store/a.c": table, "lib/rpc/b.c": function("callee")})


def test_a_client_may_read_the_cluster_file(check):
    files = {"client/bbrun/a.c": function("main", "read_file"), "lib/cluster/file.c": function("read_file")}
    assert check(files) is None


def test_a_program_may_not_define_a_name_that_a_library_has(check):
    said = check({"app/bbtarget/a.c": function("run"), "lib/staging/b.c": function("run")})
    assert "app/bbtarget/a.c: [name] defines run, as lib/staging/b.c does" in said


def test_a_name_that_two_programs_define_is_taken_from_the_users_own(check):
    files = {
        "app/bbfsck/a.c": function("main", "mount_it"),
        "app/bbfsck/b.c": function("mount_it"),
        "app/bbtarget/b.c": function("mount_it"),
    }
    assert check(files) is None


@pytest.mark.parametrize("spelling", ["rpc/b.h", "../rpc/b.h"])
def test_an_include_that_goes_up_is_blamed_on_the_header_that_has_it(check, spelling):
    files = {
        "lib/store/a.c": '#include "a.h"\n',
        "lib/store/a.h": f'#include "{spelling}"\n',
        "lib/rpc/b.h": "",
    }
    said = check(files)
    assert "lib/store/a.h: [layer] includes lib/rpc/b.h" in said
    assert "lib/store/a.c" not in said


def test_a_new_folder_must_be_given_a_layer(check):
    assert "lib/novel/a.c: [layer] is in no layer" in check({"lib/novel/a.c": ""})


def test_a_circle_may_have_eight_files(check):
    assert check(ring("lib/meta", 8)) is None


def test_a_circle_of_nine_is_shown_with_a_reference_that_closes_it(check):
    said = check(ring("lib/meta", 9))
    assert "[circle] is in a circle of 9 files" in said
    assert len(re.findall(r"lib/meta/f\d.c -> lib/meta/(f\d).c: \1\n", said)) == 1


def test_only_the_bdev_modules_among_the_libraries_use_spdk(check):
    text = "#include <spdk/env.h>\n" + function("now", "spdk_get_ticks")
    assert check({"lib/bdev/a.c": text}) is None
    said = check({"lib/cache/a.c": text})
    assert "lib/cache/a.c: [spdk] includes spdk/env.h" in said
    assert "lib/cache/a.c: [spdk] references spdk_get_ticks" in said


@pytest.mark.parametrize(
    "text",
    [
        "int state = 1;",
        "static int state; int *get(void) { return &state; }",
        "__thread int state;",
        "int count(void) { static int state; return state++; }",
        'const char *state[] = {"only the strings are constant"};',
    ],
)
def test_a_library_has_no_writable_variable(check, text):
    assert "lib/cache/a.c: [globals] has the writable variable state in" in check({"lib/cache/a.c": text})
    assert check({"lib/bdev/a.c": text}) is None


def test_constants_are_no_variables_even_with_pointers_in_them(check):
    assert check({"lib/cache/a.c": 'const int one = 1; const char *const names[] = {"a"};'}) is None


@pytest.mark.parametrize("symbol", ["clock_gettime", "randombytes_buf", "pthread_create", "socket", "usleep"])
def test_a_simulated_library_does_not_reach_the_system(check, symbol):
    text = function("reach", symbol)
    assert f"lib/cluster/a.c: [simulated] references {symbol}:" in check({"lib/cluster/a.c": text})
    assert check({"lib/cluster/etcd/a.c": text, "lib/env/a.c": text}) is None


def test_only_the_store_waits_for_the_log(check):
    files = {"lib/bbfs/a.c": function("bbfs_sync"), "lib/store/a.c": function("commit", "bbfs_sync")}
    assert check(files) is None
    said = check({**files, "lib/meta/a.c": function("create", "bbfs_sync")})
    assert "lib/meta/a.c: [log-wait] references bbfs_sync" in said


def test_the_application_stays_under_ten_thousand_lines(check):
    assert check({"app/bbtarget/a.c": "\n" * 9999}) is None
    assert "app/bbtarget: [size] has 10,000 lines" in check(
        {"app/bbtarget/a.c": "\n" * 9999, "app/bbtarget/b/c.h": "\n"}
    )


def test_an_exception_excuses_its_own_symbol_and_no_other(check):
    excuse = exception("lib/cache/a.c", "globals", "state")
    assert check({"lib/cache/a.c": "int state;"}, more_rules=excuse) is None
    said = check({"lib/cache/a.c": "int state, other;"}, more_rules=excuse)
    assert "variable other" in said and "variable state" not in said


def test_an_exception_that_is_no_longer_needed_is_an_error(check):
    said = check({"lib/cache/a.c": ""}, more_rules=exception("lib/cache/a.c", "globals", "state"))
    assert "lib/cache/a.c: [unused-exception]" in said


def test_an_exception_needs_a_reason(check):
    excuse = exception("lib/cache/a.c", "globals", "state", reason="")
    assert "gives no reason" in check({"lib/cache/a.c": "int state;"}, more_rules=excuse)


def test_one_folder_is_checked_without_the_objects_of_the_others(check):
    files = {
        "lib/cache/a.c": "int state;",
        "lib/data/a.c": "int other;",
        "lib/meta/a.c": "",
        "lib/rpc/a.c": "",
    }
    said = check(files, only="lib/cache", unbuilt=["lib/meta/a.c"])
    assert "variable state" in said and "variable other" not in said
    assert check(files, only="lib/rpc", unbuilt=["lib/meta/a.c"]) is None
    assert "lib/meta/a.c has no current object" in check(files, unbuilt=["lib/meta/a.c"])
    assert "has no sources" in check(files, only="lib/mispelt")
