"""bbctl drain --lost, of a target that is in fact running."""

import contextlib
import signal

import pytest
from spreading import make_trees, member, program, python, reach

from bbperf.process import wait_until

# Each call would be served by the target that holds TREE, and none may succeed after the step "written off".
WRITER = """
    tree = {tree!r}
    plain, striped = (os.open(f"{{tree}}/{{name}}", os.O_WRONLY | os.O_CREAT) for name in "ps")
    calls = [
        lambda: os.pwrite(plain, b"data", 0),
        lambda: os.pwrite(striped, bytes(MIB), 0),
        lambda: os.ftruncate(plain, 2),
        lambda: os.fchmod(plain, 0o600),
    ]
    def make_all():
        return [fails(call) for call in calls]

    assert not any(make_all())
    step("started")
    assert not any(make_all())
    print("went-on", flush=True)
    while not os.path.exists(sys.argv[1] + "/written-off"):
        make_all()
        time.sleep(0.01)
    assert all(make_all()), make_all()
"""


class Through:
    """A cluster, whose clients run on a node."""

    def __init__(self, cluster, node):
        self.cluster, self.node, self.env = cluster, node, cluster.env

    def __iter__(self):
        return iter(self.cluster)

    def run(self, command, **how):
        return self.cluster.run([*self.node.prefix, *command], **how)


def await_down(observer, *targets):
    wait_until(lambda: not any(member(observer, each.name)["up"] for each in targets), "them to be missed")


@pytest.mark.parametrize("count", [2, 3])
def test_a_target_that_is_cut_off_serves_until_it_is_written_off(network, make_cluster, scratch, count):
    cluster = network.serve(make_cluster(count, start=False)).start()
    *others, lost = cluster
    node = network.add()

    def on_node(script):
        """The client is given no other target's address."""
        return lost.popen([*node.prefix, *program(script, scratch)])

    tree = make_trees(Through(cluster, node))[lost.name]
    with on_node(WRITER.format(tree=tree)) as writer:
        reach(writer, "started")
        network.node_of(lost).cut_off(*map(network.node_of, others))
        await_down(others[0], lost)
        await_down(lost, *others)
        (scratch / "started").touch()
        reach(writer, "went-on")
        cluster.bbctl("drain", lost.name, "--lost")
        (scratch / "written-off").touch()
        writer.wait()
    with on_node(f"open('{tree}/new', 'w').write('on the heir')") as newcomer:
        newcomer.wait()
    assert Through(cluster, node).run(["cat", f"{tree}/new"]).stdout == "on the heir"
    assert member(lost, lost.name)["state"] == "active"

    network.node_of(lost).heal()
    wait_until(lambda: "has been written off" in lost.log, "it to hear")


def test_a_stopped_target_does_not_acknowledge_what_waited_for_it(make_cluster, scratch):
    cluster = make_cluster(3)
    trees = make_trees(cluster)
    script = f"""
        plain = os.open("{trees["t2"]}/plain", os.O_WRONLY | os.O_CREAT)
        striped = os.open("{trees["t0"]}/striped", os.O_WRONLY | os.O_CREAT)
        calls = [lambda: os.pwrite(plain, b"data", 0), lambda: os.pwrite(striped, bytes(MIB), 0)]
        call = calls[int(os.environ["WHICH"])]
        call()
        step("started")
        print("calling", flush=True)
        assert fails(call)
    """
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(cluster.popen(program(script, scratch), {"WHICH": i, "BBIO_TARGETS": "t2"}))
            for i in range(2)
        ]
        for writer in writers:
            reach(writer, "started")
        cluster[2].process.signal(signal.SIGSTOP)
        await_down(cluster[0], cluster[2])
        cluster.bbctl("drain", "t2", "--lost")
        (scratch / "started").touch()
        for writer in writers:
            reach(writer, "calling")
        cluster[2].process.signal(signal.SIGCONT)
        for writer in writers:
            writer.wait()


def test_the_side_that_is_cut_off_writes_none_off_unless_forced_and_goes_on_serving(network, make_cluster):
    cluster = network.serve(make_cluster(3, start=False)).start()
    node = network.node_of(cluster[0])
    tree = make_trees(Through(cluster, node))["t0"]
    node.cut_off()
    await_down(cluster[0], cluster[1], cluster[2])
    refusal = cluster.bbctl("drain", "t1", "--lost", check=False).refusal
    assert "2 of the 3 targets do not answer" in refusal and member(cluster[0], "t1")["state"] == "active"
    python(Through(cluster, node), f"write('{tree}/f', 1, 3 * MIB); check('{tree}/f', 1, 3 * MIB)")
    cluster.bbctl("drain", "t1", "--lost", "--force")
    assert member(cluster[0], "t1")["state"] == "retired"


def test_the_last_target_writes_off_one_that_is_known_not_to_run(make_cluster):
    cluster = make_cluster(3)
    cluster[1].kill()
    cluster[2].kill()
    await_down(cluster[0], cluster[1], cluster[2])
    assert "its heir is t0" in cluster.bbctl("drain", "t1", "--lost").stdout
