"""Programs as users have them. Each script must succeed, with nothing on stderr."""

import pytest

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm", "an I/O node")

# $LOCAL/tree and $DIR/tree: a long file, a link to it, and two short files further down.
MAKE_TREES = """
mkdir -p tree/sub; seq 20000 >tree/long; ln -s long tree/link; echo one >tree/sub/1; echo two >tree/sub/2
cp -R tree $DIR/
"""

FIO = "--name=job --directory=$DIR --size=2m --rw=randwrite --verify=crc32c --verify_state_save=0"

SCRIPTS = {
    "cp": "cp tree/long $DIR/copy; cmp tree/long $DIR/copy; cp $DIR/copy back; cmp tree/long back",
    "cp within the mount": "cp $DIR/tree/long $DIR/copy; cmp tree/long $DIR/copy",
    "cp -a": """
        chmod 640 tree/long; touch -d 2001-02-03 tree/long; cp -a tree $DIR/copy; diff -r tree $DIR/copy
        [ -L $DIR/copy/link ]; [ "$(stat -c '%a %y' $DIR/copy/long)" = "$(stat -c '%a %y' tree/long)" ]
    """,
    "mv": """
        cp tree/long file; mv file $DIR/first; mv $DIR/first $DIR/second; mv $DIR/second back
        cmp tree/long back; [ "$(ls $DIR)" = tree ]
    """,
    "ls -l": "ls -lR $DIR/tree >listing; grep -q ' 108894 .* long$' listing; grep -q 'link -> long' listing",
    "rm -r": "rm -r $DIR/tree; [ ! -e $DIR/tree ]",
    "mkdir -p and touch": "mkdir -p $DIR/a/b/c; touch $DIR/a/b/c/file; [ -f $DIR/a/b/c/file ]",
    "cat": "cat $DIR/tree/long >$DIR/copy; cmp tree/long $DIR/copy",
    "dd": """
        dd if=tree/long of=$DIR/copy bs=4k conv=fsync status=none
        dd if=$DIR/copy status=none | cmp tree/long -
    """,
    "dd with O_DIRECT": """
        head -c 3000000 /dev/urandom >noise; dd if=noise of=$DIR/copy bs=1M oflag=direct status=none
        dd if=$DIR/copy bs=1M iflag=direct status=none | cmp noise -
    """,
    "sort with temporary files": """
        sort -rn -S 100k -T $DIR -o $DIR/sorted $DIR/tree/long; seq 20000 -1 1 | cmp $DIR/sorted -
    """,
    "sha256sum": '[ "$(sha256sum <$DIR/tree/long)" = "$(sha256sum <tree/long)" ]',
    "du, df and stat -f": """
        [ $(du -sk $DIR | cut -f1) -ge 106 ]; [ $(df -k --output=size $DIR | tail -1) -gt 500000 ]
        [ $(stat -f -c %l $DIR) = 255 ]
    """,
    "find -execdir": "[ $(find $DIR/tree -type f -execdir cat {} + | wc -l) = 20002 ]",
    "tar": """
        tar -C $DIR -czf $DIR/tree.tgz tree; mkdir $DIR/out; tar -C $DIR/out -xpf $DIR/tree.tgz
        diff -r tree $DIR/out/tree
    """,
    "rsync": """
        rsync -a tree/ $DIR/copy/; diff -r tree $DIR/copy; rsync -a $DIR/copy/ back/; diff -r tree back
    """,
    "sed -i and awk": """
        sed -i s/1/X/ $DIR/tree/long; awk -v out=$DIR/copy '{ print > out }' $DIR/tree/long
        sed s/1/X/ tree/long | cmp $DIR/copy -
    """,
    "uniq": "uniq $DIR/tree/long $DIR/copy; cmp tree/long $DIR/copy",
    "the shell's own commands": """
        echo a >$DIR/out; printf 'b\\n' >>$DIR/out; mapfile -t lines <$DIR/out; [ "${lines[*]}" = "a b" ]
    """,
    "one redirection for several commands": """
        { echo a; /bin/echo b; seq 3; echo c; } >$DIR/out 2>&1; [ "$(xargs <$DIR/out)" = "a b 1 2 3 c" ]
    """,
    "dash, which uses vfork": """
        dash -c '{ echo a; /bin/echo b; } >$DIR/out; cd $DIR; /bin/echo c >>out; cat <out >copy'
        [ "$(xargs <$DIR/copy)" = "a b c" ]
    """,
    "/dev/stdout": "seq 3 | tee -a /dev/stdout >>$DIR/out; [ $(wc -l <$DIR/out) = 6 ]",
    "cd": """
        cd $DIR/tree; [ "$(ls | xargs)" = "link long sub" ]; [ $(/bin/pwd) = $DIR/tree ]
        [ $(realpath sub/../link) = $DIR/tree/long ]; cd -P ../../..; [ $(/bin/pwd) = / ]
    """,
    "roundabout paths": """
        cmp tree/long /$DIR/./tree//long; cmp tree/long /tmp/..$DIR/tree/long
        cmp $DIR/tree/long $DIR/../..$LOCAL/tree/long; cd /; cmp $LOCAL/tree/long ${DIR#/}/tree/long
    """,
    "gcc": """
        cd $DIR; echo 'int main(void) { return 42; }' >main.c; gcc main.c -o main; cp main $LOCAL
        $LOCAL/main || [ $? = 42 ]
    """,
    "make -j": """
        cd $DIR; for n in 1 2 3; do echo "int f$n(void) { return $n; }" >$n.c; done
        printf 'all.a: 1.o 2.o 3.o\\n\\tar rc $@ $^' >Makefile
        env -u MAKEFLAGS make -sj3; env -u MAKEFLAGS make -q; [ $(nm all.a | grep -c ' T f') = 3 ]
    """,
    "a binary on the mount": 'cp /bin/echo $DIR; [ "$($DIR/echo a b)" = "a b" ]',
    "a script on the mount": """
        printf '#!/bin/sh -e\\necho $0 "$@"' >$DIR/script; ! $DIR/script 2>/dev/null || false
        chmod +x $DIR/script; [ "$($DIR/script a b)" = "$DIR/script a b" ]
        [ "$(PATH=$DIR:$PATH env script a)" = "$DIR/script a" ]
    """,
    "a library on the mount": """
        echo 'int answer(void) { return 42; }' | gcc -shared -o $DIR/lib.so -xc -
        $PY -c "import ctypes; assert ctypes.CDLL('$DIR/lib.so').answer() == 42"
    """,
    "python: shutil, pathlib and tempfile": """$PY -c "
import pathlib, shutil, tempfile
shutil.copytree('$DIR/tree', '$DIR/copy')
assert len(list(pathlib.Path('$DIR/copy').rglob('*'))) == 5
assert tempfile.TemporaryFile(dir='$DIR').write(b'x') == 1
shutil.rmtree('$DIR/copy')"
        [ "$(ls $DIR)" = tree ]
    """,
    "python: process pools": """$PY -c "
import multiprocessing, os
for way in ('fork', 'spawn', 'forkserver'):
    with multiprocessing.get_context(way).Pool(2) as pool:
        pool.map(os.mkdir, [f'$DIR/{way}-{n}' for n in range(2)])"
        [ $(ls -d $DIR/*-[01] | wc -l) = 6 ]
    """,
    "python: subprocess": """$PY -c "
import subprocess
with open('$DIR/out', 'w') as out:
    subprocess.run(['seq', '3'], stdout=out, check=True)
    out.write('4')"
        [ "$(xargs <$DIR/out)" = "1 2 3 4" ]
    """,
    "python: Ctrl-C": """env --default-signal=INT $PY -c "
import os, signal, time
open('$DIR/tree/long').read()
os.kill(os.getpid(), signal.SIGINT)
time.sleep(60)" 2>errors || true
grep -q KeyboardInterrupt errors
    """,
    "numpy: save and load": """$PY -c "
import numpy
array = numpy.arange(99999)
numpy.save('$DIR/array.npy', array)
assert (numpy.load('$DIR/array.npy', mmap_mode='r') == array).all()"
    """,
    "numpy: memmap": """$PY -c "
import numpy, subprocess
array = numpy.memmap('$DIR/array', mode='w+', shape=9999)
array[:] = 7
array.flush()
assert subprocess.check_output(['cat', '$DIR/array']) == bytes([7] * 9999)"
    """,
    "h5py and h5dump": """$PY -c "
import h5py
with h5py.File('$DIR/data.h5', 'w') as file:
    file['numbers'] = range(999)"
        h5dump $DIR/data.h5 >dump; grep -q 998 dump
    """,
    "sqlite": "[ $(sqlite3 $DIR/db 'create table t(x); insert into t values (5); select x from t') = 5 ]",
    "sqlite with several writers": """
        sqlite3 $DIR/db 'create table t(x)'
        for writer in 1 2 3; do
            seq -f 'insert into t values (%g);' 30 | sqlite3 -cmd '.timeout 100000' $DIR/db &
        done; wait
        [ "$(sqlite3 $DIR/db 'pragma integrity_check; select count(*) from t' | xargs)" = "ok 90" ]
    """,
    "fio: psync": f"$FIO {FIO} --ioengine=psync --numjobs=2",
    "fio: posixaio": f"$FIO {FIO} --ioengine=posixaio --iodepth=4",
    "fio: vectors in threads": f"$FIO {FIO} --ioengine=pvsync2 --numjobs=4 --thread",
    "fio: mmap": f"$FIO {FIO} --ioengine=mmap",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_program_works_on_the_mount(job, build, name):
    assert job.run(MAKE_TREES + SCRIPTS[name], env={"FIO": build.fio}).stderr == ""


def test_file_data_goes_by_the_fabric(target, job_on):
    job_on(target).run("dd if=/dev/zero of=$DIR/file bs=1M count=8; cat $DIR/file >/dev/null")
    status = target.status()
    assert status["fabric_bytes"] == 16 << 20
    assert status["control_bytes"] == 0
