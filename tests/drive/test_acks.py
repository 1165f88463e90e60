"""Delayed ACKs, on real TCP connections."""

import select
import socket
import sys
from types import SimpleNamespace

import pytest
from support.drive import read_as_polled
from support.mock import chunk

from loadgen.drive import acks, receiver
from loadgen.drive.response import Response
from loadgen.protocols.apis import APIS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TCP_QUICKACK is Linux's")
EVENT = chunk({"content": "a"})


@pytest.fixture
def policy(monkeypatch):
    monkeypatch.setattr(acks, "ack_policy", acks.AckPolicy())
    monkeypatch.setattr(receiver, "BATCH_FROM_STREAMS", 0)
    return acks.ack_policy


def acks_are_delayed_after_a_call(nagle, chunks=16):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        theirs, _ = listener.accept()
        with theirs:
            theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not nagle)
            ours.setblocking(False)
            response = Response(SimpleNamespace(socket=ours, decrypt=None), APIS["chat"])
            headers = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
            for data in [headers, *[b"%x\r\n%b\r\n" % (len(EVENT), EVENT)] * chunks]:
                theirs.sendall(data)
                select.select([ours], [], [], 5)
                read_as_polled(ours)
            response.release()
            assert response.reply().text == chunks * "a"
            return not ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)


def test_acks_are_delayed_once_a_trial_has_shown_that_the_server_does_not_wait_for_them(policy):
    for _ in range(8):
        acks_are_delayed_after_a_call(nagle=False)
    trials = policy.trials
    assert policy.delay_is_harmless
    assert any(acks_are_delayed_after_a_call(nagle=False, chunks=6) for _ in range(3))
    assert policy.trials == trials


def test_a_server_that_waits_for_acks_gets_them_promptly_after_five_trials(policy):
    for _ in range(5):
        acks_are_delayed_after_a_call(nagle=True)
    assert not policy.delay_is_harmless
    assert not acks_are_delayed_after_a_call(nagle=True, chunks=5)


def test_a_call_that_ends_in_its_trial_makes_way_for_the_next_up_to_a_limit(policy):
    for _ in range(30):
        acks_are_delayed_after_a_call(nagle=False, chunks=7)
    assert (policy.trials, policy.failures, policy.delay_is_harmless) == (25, 0, False)


def test_a_worker_with_few_streams_delays_no_ack(policy, monkeypatch):
    monkeypatch.setattr(receiver, "BATCH_FROM_STREAMS", 32)
    assert not acks_are_delayed_after_a_call(nagle=False)
    assert policy.trials == 0
