"""In `make e2e-reactors`, a file of tests fails unless all the reactors of one of its targets have served."""

import pytest


@pytest.mark.parametrize(("used", "status"), [(4, 0), (1, 1)])
def test_a_reactor_that_serves_nothing_is_noticed(run_suite, used, status):
    source = f"""
        def test_it(target):
            job = {{"filename": "/bb/f", "rw": "write", "bs": "1m", "size": "16m", "thread": 1}}
            target.fio(job, env={{"BBIO_REACTORS": {used}}})
    """
    ended = run_suite(source, BB_TEST_REACTORS=4)
    assert ended.returncode == status, ended.stdout
    assert ("used all its reactors" in ended.stdout) == bool(status)
