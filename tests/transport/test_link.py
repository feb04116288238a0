"""One suite for both transports, against a server in a process of its own."""

import os
import signal
import socket
import sys
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
import torch

from rlexp.collect.client import CollectorClient, LearnerLocator
from rlexp.collect.collector import Collector
from rlexp.config.schema import TransportConfig
from rlexp.core.errors import RunError
from rlexp.core.signals import Interrupt
from rlexp.transport import wire
from rlexp.transport.handshake import Handshake
from rlexp.transport.link import Link, Server
from rlexp.transport.network import loopback
from rlexp.transport.wire import LinkError, Message, RefusedError
from tests.algorithms.bench import small_config
from tests.support import Shell, wait_until

SERVER = """if True:
    import sys, time
    from rlexp.config.schema import TransportConfig
    from rlexp.transport.link import Server
    from rlexp.transport.network import loopback
    from rlexp.transport.wire import Message

    def double(request):
        return Message(request.header, {name: 2 * x for name, x in request.arrays.items()})

    server = Server(TransportConfig(sys.argv[1], timeout_s=2), loopback(), "token", double, 1)
    import torch.distributed.nn  # it registers with RPC's pickler, which is ours by now
    print("at", server.address, flush=True)
    time.sleep(200)
"""


@pytest.fixture(scope="module", params=["rpc", "gloo"])
def server(request, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("server"))
    server = shell.command(sys.executable, "-c", SERVER, request.param, OMP_NUM_THREADS="1")
    try:
        server.transport = request.param
        server.address = wait_until(lambda: server.output.partition("at ")[2].split(), "the server")[0]
        yield server
    finally:
        shell.close()


def round_trip(server):
    link = Link(server.address, "token")
    try:
        arrays = {
            "big": np.arange(300_000.0),
            "empty": np.zeros((0, 3)),
            "bytes": np.array([3], np.uint8),
        }
        reply = link.call(Message({"text": "é\n"}, arrays))
    finally:
        link.close()
    assert reply.header == {"text": "é\n"}
    torch.testing.assert_close(dict(reply.arrays), {name: 2 * x for name, x in arrays.items()})


def test_dialling_again_and_again_leaks_nothing(server):
    def held():
        return [
            process.num_fds() + process.num_threads()
            for process in (psutil.Process(), psutil.Process(server.process.pid))
        ]

    round_trip(server)
    before = held()
    for _ in range(15):
        round_trip(server)
    wait_until(
        lambda: all(now <= then + 8 for now, then in zip(held(), before, strict=True)), "descriptors to close", 10
    )


def test_a_wrong_token_transport_or_version_is_told_so(server, monkeypatch):
    with pytest.raises(RefusedError, match="token is wrong"):
        Link(server.address, "guess")
    with pytest.raises(RefusedError, match=f"uses transport={server.transport}"):
        Link(server.address, "token", {"rpc": "gloo", "gloo": "rpc"}[server.transport])
    monkeypatch.setattr(wire, "PROTOCOL", 99)
    with pytest.raises(RefusedError, match="not protocol version 99"):
        Link(server.address, "token")


@pytest.mark.parametrize(
    "noise", [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x7f" * 500], ids=["nothing", "http", "a huge length"]
)
def test_both_ends_outlive_strangers(server, noise):
    def listening(process):
        return {each.laddr for each in process.net_connections() if each.status == "LISTEN"}

    others = listening(psutil.Process())
    with closing(Link(server.address, "token")) as link:
        link.call(Message({}))
        time.sleep(0.3)  # for the server to see that the join is over
        addresses = (listening(psutil.Process(server.process.pid)) | listening(psutil.Process())) - others
        assert {address.ip for address in addresses} == {"127.0.0.1"} and len(addresses) >= 3
        for address in addresses:
            with suppress(ConnectionError, TimeoutError), socket.create_connection(address, 0.2) as stranger:
                stranger.sendall(noise)
        time.sleep(0.2)
        assert link.call(Message({"still": "here"})).header == {"still": "here"}
    round_trip(server)


def test_the_server_outlives_a_caller_that_dies_while_it_joins(server):
    """Over RPC, that closes TensorPipe's listener for good."""
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), 5) as connection:
        handshake = Handshake(connection, "token", 5)
        handshake.send({"transport": None})
        if handshake.receive()["transport"] == "rpc":
            socket.create_connection((host, int(handshake.receive()["url"].rpartition(":")[2])), 5).close()
    time.sleep(0.3)
    round_trip(server)


def test_a_call_to_a_frozen_server_has_a_deadline(server):
    link = Link(server.address, "token")
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: psutil.Process(server.process.pid).status() == "stopped", "the server to stop")
        with pytest.raises(LinkError):
            link.call(Message({}))
    finally:
        link.close()
        os.kill(server.process.pid, signal.SIGCONT)
    round_trip(server)


def test_waiting_for_a_learner_ends_with_a_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        learner = LearnerLocator(lambda: f"127.0.0.1:{closed.getsockname()[1]}", lambda: True, "token", patience_s=0.3)
        with pytest.raises(RunError, match=r"No learner has answered for 0\.3 s.*refused"):
            CollectorClient(learner, 0, None, Interrupt()).run()


def test_a_changed_message_is_not_read():
    data = wire.encode(Message({}, {"x": np.ones(2)}), "token")
    with pytest.raises(wire.BadSignatureError):
        wire.decode(data[:-1] + b"\0", "token")


def test_a_collector_that_meets_a_learner_with_other_terms_starts_afresh():
    recipes, made = iter(["first", "first", "second"]), []

    def answer(request):
        if request.header["kind"] != "hello":
            return Message({"kind": "rejoin"})
        if (recipe := next(recipes, None)) is None:
            return Message({"kind": "stop", "reason": "done"})
        return Message({"kind": "welcome", "index": 0, "seed": len(made), "patience_s": 5, "recipe": recipe})

    def make(welcome):
        made.append(welcome["recipe"])
        return Collector.from_config(small_config("ppo"), 0, 0)

    with closing(Server(TransportConfig("gloo"), loopback(), "token", answer, 1)) as server:
        CollectorClient(LearnerLocator(lambda: server.address, lambda: True, "token", 20), 0, make, Interrupt()).run()
    assert made == ["first", "second"]
