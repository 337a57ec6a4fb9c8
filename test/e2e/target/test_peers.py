"""What a member of a cluster says on the wire: its shard, the map, and the proof of the cluster's key."""

import contextlib
import hashlib
import os
import random
import socket
import struct
from pathlib import Path

import pytest
import wire
from wire import Wire

MAP, ENVOY = 33, 48
PROOF, REFUSAL, INTRO, FOLLOW = 2, 3, 4, 6
PEER = 4
ROOT = 1
EACCES = 13
KEY_TEXT = b"sixteen bytes at the least"
KEY = hashlib.blake2b(KEY_TEXT, digest_size=32).digest()


def shard_of(target):
    with Wire(target) as client:
        return struct.unpack_from("<I", client.welcome.payload, 32)[0]


def peer_greeting(key, shard, challenge):
    """Returns it, and the secret that a target with this key would give."""
    arguments = struct.pack("<3Q4I128s128s72x", 0, 0, 0, PEER, 0, 0, 1, b"peer", b"")
    signed = struct.pack("<4Q", wire.HELLO, 77, challenge, shard) + arguments
    *proof, answer = struct.unpack("<4Q", hashlib.blake2b(signed, digest_size=32, key=key).digest())
    arg = (0, 0, challenge & 0xFFFFFFFF, challenge >> 32)
    greeting = wire.record(
        wire.HELLO, arguments, file=proof, offset=wire.MAGIC, size=wire.VERSION, token=77, arg=arg
    )
    return greeting, answer


class Peer(Wire):
    def __init__(self, target, key, shard, challenge):
        greeting, self.answer = peer_greeting(key, shard, challenge)
        self.welcome = self._greet(wire.connect(target.address), greeting)


def greet_as_peer(target, key, shard, challenge):
    with Peer(target, key, shard, challenge) as peer:
        return peer.welcome, peer.answer


@pytest.fixture
def keyed_target(make_cluster, tmp_path):
    (tmp_path / "key").write_bytes(KEY_TEXT + b"\r\n")
    (tmp_path / "key").chmod(0o600)
    return make_cluster(1, "--cluster-key", tmp_path / "key")[0]


def test_the_map_lists_every_member_before_any_has_been_heard(make_cluster):
    cluster = make_cluster(3, start=False)
    cluster[2].start()
    with Wire(cluster[2]) as client:
        whole, rest = client.call(MAP), client.call(MAP, offset=2)
    members = {
        f"{socket.inet_ntoa(host[:4])}:{port}": (shard, flags)
        for shard, _, flags, _, port, host in struct.iter_unpack("<3I2H16s", whole.payload)
    }
    assert whole.value == 3 and rest.payload == whole.payload[64:]
    assert [bool(members[each.address][1] & ROOT) for each in cluster] == [True, False, False]
    assert members[cluster[2].address][0] == shard_of(cluster[2]) != 0


def test_a_peer_and_its_target_prove_the_key_to_each_other(keyed_target):
    target = keyed_target
    shard = shard_of(target)
    asked, _ = greet_as_peer(target, KEY, shard, 0)
    assert asked.status == -wire.ECHALLENGE

    welcome, answer = greet_as_peer(target, KEY, shard, asked.value)
    assert welcome.status == 0 and struct.unpack_from("<2Q", welcome.payload)[1] == answer
    assert greet_as_peer(target, KEY[::-1], shard, asked.value)[0].status == -EACCES
    assert greet_as_peer(target, KEY, shard + 1, asked.value)[0].status == -EACCES
    target.restart()
    assert greet_as_peer(target, KEY, shard, asked.value)[0].status == -wire.ECHALLENGE


def test_a_peers_write_is_remembered_although_another_follows_it_on_the_socket(keyed_target):
    shard = shard_of(keyed_target)
    challenge = greet_as_peer(keyed_target, KEY, shard, 0)[0].value
    with Peer(keyed_target, KEY, shard, challenge) as peer, Wire(keyed_target) as other:
        file = peer.open(b"/flag")
        assert peer.write(file, b"ready", tag=1, token=7).status == 0
        assert peer.write(file, b"!", offset=5, tag=2, token=8).status == 0
        assert other.write(file, b"taken").status == 0
        assert peer.write(file, b"ready", tag=1, token=7, flags=wire.RESENT).status == 0
        assert other.read(file) == b"taken!"


def test_a_cluster_with_no_key_file_still_has_a_key_that_only_its_user_can_read(make_cluster):
    target = make_cluster(2)[0]
    shard = shard_of(target)
    challenge = greet_as_peer(target, bytes(32), shard, 0)[0].value
    assert greet_as_peer(target, bytes(32), shard, challenge)[0].status == -EACCES
    link, answer = link_to(target, shard)
    link.close()
    assert answer == REFUSAL

    key_file = Path(f"/var/tmp/bbtarget-{os.geteuid()}/cluster-key")
    assert (key_file.stat().st_mode | key_file.parent.stat().st_mode) & 0o077 == 0
    assert greet_as_peer(target, key_file.read_bytes(), shard, challenge)[0].status == 0


def frame(kind, payload=b""):
    return struct.pack("<II", len(payload), kind) + payload + bytes(8 - len(payload) % 8)


def link_to(target, shard, key=bytes(32)):
    """Returns the socket, and the type of the frame that answers its proof."""
    link = wire.connect(target.address)
    link.sendall(wire.record(ENVOY, offset=wire.MAGIC, size=wire.VERSION, token=77))
    nonce = struct.unpack_from("<Q", link.recv(24, socket.MSG_WAITALL), 8)[0]
    proofs = hashlib.blake2b(struct.pack("<4Q", ENVOY, 77, nonce, shard), digest_size=32, key=key).digest()
    link.sendall(frame(PROOF, proofs[:16]))
    answer = link.recv(32, socket.MSG_WAITALL)
    assert answer in (frame(PROOF, proofs[16:]), frame(REFUSAL))
    return link, answer[4]


def test_a_link_needs_the_key_and_garbage_on_one_harms_nobody(make_cluster):
    cluster = make_cluster(2, "--auth", "none")
    target, shard, draw = cluster[0], shard_of(cluster[0]), random.Random(1)
    for wrong in ({"shard": shard + 1}, {"shard": shard, "key": b"another"}):
        link, answer = link_to(target, **wrong)
        link.close()
        assert answer == REFUSAL

    intro = struct.pack("<2Q2I64s96x", 0, 0, 0, 0, b"guest")
    for turn in range(200):
        link, answer = link_to(target, shard)
        assert answer == PROOF
        kinds = draw.choices([kind for kind in range(20) if kind != INTRO], k=8)
        garbage = b"".join(frame(kind, draw.randbytes(draw.choice([0, 7, 56, 400]))) for kind in kinds)
        with link, contextlib.suppress(ConnectionError):
            link.sendall([b"", frame(INTRO, intro) + frame(FOLLOW), draw.randbytes(9)][turn % 3] + garbage)
    cluster.settle()
    assert cluster.bbctl("policy", "fifo").stderr.count("missed") == cluster.bbctl("cluster").stdout.count(
        "guest"
    )
    assert cluster[1].rpc("fairshare_get_policy")["policy"] == "fifo"
