"""Servers and clients from other projects. Usage: peers.py FUNCTION HOST:PORT [CA].

Each server returns the stamp, as a fence would. Each client prints what it observed.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

STAMP = ("x-config-generation", "x-config-digest")
ADDRESS = sys.argv[2]
HOST, PORT = ADDRESS.split(":")


def echo(fields):
    return [(name, fields.get(name)) for name in STAMP if fields.get(name)]


def httpbin_server():
    import flask
    from httpbin import app

    @app.after_request
    def add_echo(response):
        response.headers.extend(echo(flask.request.headers))
        return response

    app.run(HOST, int(PORT))


def websocket_server():
    from websockets.sync.server import serve

    def handle(socket):
        for message in socket:
            if message == "bye":
                socket.close(4000, "as asked")
            else:
                socket.send(message)

    def add_echo(_, request, response):
        response.headers.update(echo(request.headers))

    options = {"process_response": add_echo, "subprotocols": ["chat"], "max_size": None}
    serve(handle, HOST, int(PORT), **options).serve_forever()


def websocket_client():
    import random

    from websockets.exceptions import ConnectionClosed
    from websockets.sync.client import connect

    with connect(f"ws://{ADDRESS}/", subprotocols=["chat"], max_size=None, proxy=None) as socket:
        print(socket.subprotocol, socket.ping().wait(30))
        for message in ("héllo", b"", random.Random(1).randbytes(4 << 20)):
            socket.send(message)
            print(socket.recv() == message)
        socket.send("bye")
        try:
            socket.recv()
        except ConnectionClosed as closed:
            print(closed.rcvd)


def grpc_server():
    import grpc

    def begin(context):
        context.send_initial_metadata(echo(dict(context.invocation_metadata())))
        context.set_trailing_metadata([("x-sum", "42")])

    def unary(request, context):
        begin(context)
        if request == b"fail":
            context.abort(grpc.StatusCode.INTERNAL, "näh")
        return request

    def collect(requests, context):
        begin(context)
        return b"".join(requests)

    def each(requests, context):
        begin(context)
        yield from requests

    def spread(request, context):
        return each((bytes([byte]) for byte in request), context)

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Collect": grpc.stream_unary_rpc_method_handler(collect),
        "Spread": grpc.unary_stream_rpc_method_handler(spread),
        "Each": grpc.stream_stream_rpc_method_handler(each),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("S", methods)]
    )
    server.add_insecure_port(ADDRESS)
    server.start()
    server.wait_for_termination()


def grpc_hanging_server():
    """Generation 2 never answers three calls in ten."""
    import itertools
    import threading

    import grpc

    calls = itertools.count()

    def unary(request, context):
        fields = dict(context.invocation_metadata())
        if fields["x-config-generation"] == "2" and next(calls) % 10 in (0, 3, 6):
            ended = threading.Event()
            context.add_callback(ended.set)
            ended.wait(10)
        context.send_initial_metadata(echo(fields))
        return request

    methods = {"Unary": grpc.unary_unary_rpc_method_handler(unary)}
    server = grpc.server(
        ThreadPoolExecutor(64), [grpc.method_handlers_generic_handler("S", methods)]
    )
    server.add_insecure_port(ADDRESS)
    server.start()
    server.wait_for_termination()


def grpc_impatient_clients():
    import itertools
    import time

    with channel() as link, ThreadPoolExecutor(64) as pool:
        call = link.unary_unary("/S/Unary")
        for count in itertools.count():
            pool.submit(call, b"x", timeout=1, metadata=[("x-canary-key", str(count % 500))])
            if count == 50:
                print("warm", file=sys.stderr, flush=True)
            time.sleep(0.02)


def channel():
    import grpc

    options = [("grpc.enable_http_proxy", 0)]
    if len(sys.argv) < 4:
        return grpc.insecure_channel(ADDRESS, options)
    with open(sys.argv[3], "rb") as ca:
        return grpc.secure_channel(ADDRESS, grpc.ssl_channel_credentials(ca.read()), options)


def conversation(link):
    """A call in both directions, and a function that sends on it and awaits the answer."""
    import queue

    outbox = queue.Queue()
    call = link.stream_stream("/S/Each")(iter(outbox.get, None), timeout=60)
    return outbox, lambda message: outbox.put(message) or next(call)


def grpc_client():
    import grpc

    with channel() as link:
        large = bytes(range(256)) * 12_000
        reply, call = link.unary_unary("/S/Unary").with_call(large, timeout=60)
        print(reply == large, call.trailing_metadata())
        print(link.stream_unary("/S/Collect")(iter([b"a", b"b"]), timeout=60))
        print(list(link.unary_stream("/S/Spread")(b"abc", timeout=60)))
        outbox, say = conversation(link)
        print([say(word) for word in (b"one", b"two")])
        outbox.put(None)
        try:
            link.unary_unary("/S/Unary")(b"fail", timeout=60)
        except grpc.RpcError as error:
            print(error.code(), error.details(), error.trailing_metadata())


def grpc_echo():
    with channel() as link:
        large = bytes(range(256)) * 4000
        reply, call = link.unary_unary("/S/Unary").with_call(large, timeout=60)
        print(reply == large, dict(call.trailing_metadata()))
        outbox, say = conversation(link)
        print([say(word) for word in (b"one", b"two")])
        outbox.put(None)


def grpc_refused():
    import grpc

    with channel() as link:
        for requirement in ("nonsense", "99"):
            try:
                link.unary_unary("/S/Unary")(b"", metadata=[("x-config-require", requirement)])
            except grpc.RpcError as error:
                print(error.code(), error.details().split(":")[0])


def grpc_until_cut():
    import time

    import grpc

    with channel() as link:
        _, say = conversation(link)
        try:
            while True:
                print(say(b"alive"), flush=True)
                time.sleep(0.05)
        except grpc.RpcError as error:
            print("cut" if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED else error)


globals()[sys.argv[1]]()
