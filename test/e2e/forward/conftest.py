import pytest


@pytest.fixture
def backing(scratch):
    """With room beside it for what must not be reached."""
    (scratch / "backing").mkdir()
    (scratch / "backing").chmod(0o1777)
    return scratch.resolve() / "backing"


@pytest.fixture
def make_io_node(make_target, backing):
    def make(*options, directory=backing, **how):
        return make_target("--backing", directory, *options, devices=[], **how)

    return make


@pytest.fixture
def io_node(make_io_node):
    return make_io_node()
