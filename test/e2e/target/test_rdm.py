"""The faults and the protocol again, over RDM endpoints, and what is special to those."""

# ruff: noqa: F401
import contextlib
import struct

import pytest
import wire
from test_faults import (
    test_all_that_a_killed_client_had_is_freed,
    test_nothing_acknowledged_is_lost_or_done_twice_through_crashes,
    test_sigterm_with_work_queued_stops_cleanly_and_the_client_is_told,
    test_stopped_clients_hold_up_nobody_lose_their_share_and_go_on_later,
)
from test_protocol import test_garbage_and_half_greetings_keep_nobody_out
from test_resending import test_a_program_whose_write_is_cut_by_a_crash_makes_only_what_was_not_kept

from bbperf.process import wait_until

pytestmark = pytest.mark.usefixtures("over_rdm")


@pytest.mark.parametrize("words, endpoint", [([], "msg"), (["--endpoint", "rdm"], "rdm")])
def test_the_choice_of_endpoint_is_logged(make_target, monkeypatch, words, endpoint):
    monkeypatch.delenv("BB_ENDPOINT")
    target = make_target(*words)
    assert target.status()["endpoint"] == endpoint
    assert f"fabric tcp:lo ({endpoint})" in target.log


def test_a_connection_that_an_exec_leaves_without_a_word_is_found_dead(target):
    with target.popen("exec >/bb/f; echo data; exec sleep 100"):
        wait_until(lambda: target.status()["fabric_bytes"] > 0, "the write")
        wait_until(lambda: target.rpc("bbtarget_get_reactors")[0]["connections"] == 0, "the connection to go")
        assert target.status()["clients"] == 1


def test_messages_that_are_not_knocks_keep_nobody_out(target):
    """By the tcp provider's own handshake and framing."""
    with wire.Wire(target) as client, contextlib.ExitStack() as strangers:
        for port, message in enumerate(
            [b"", b"\1" * 15, bytes(14) + b"\1\0", b"\xff" * 208, b"\1\0" * 104], 1
        ):
            stranger = strangers.enter_context(wire.connect(client.fabric_address))
            stranger.sendall(
                struct.pack(">BBH20x", 3, 0, 8) + struct.pack("<Q", 1) + struct.pack(">2xHI", port, 1)
            )
            assert stranger.recv(64)[1] == 1
            stranger.sendall(struct.pack("<BBHBBBBQ", 3, 0, 0, 0, 0, 16, 0, 16 + len(message)) + message)
        assert target.run("seq 100000 >/bb/f; tail -1 /bb/f").stdout == "100000\n"
        assert target.status()["fabric_bytes"] > 500000
