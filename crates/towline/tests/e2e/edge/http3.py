"""Sends requests over HTTP/3 with aioquic, on one connection, and prints the responses as JSON.

The arguments are the port on loopback, the server's name, the CA's file, and the requests as JSON.
"""

import asyncio
import json
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ConnectionTerminated, StreamReset


class Http(H3Connection):
    def _check_content_length(self, stream):
        """aioquic would expect the body that the response to a HEAD only describes."""


class Client(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http = Http(self._quic)
        self.events = asyncio.Queue()

    def quic_event_received(self, event):
        ends = [event] if isinstance(event, StreamReset | ConnectionTerminated) else []
        for one in ends + self.http.handle_event(event):
            self.events.put_nowait(one)

    async def ask(self, host, request):
        stream = self._quic.get_next_available_stream_id()
        head = {":method": request.get("method", "GET"), ":scheme": "https"}
        head |= {":authority": request.get("host", host), ":path": request["path"]}
        headers = [*head.items(), *request.get("headers", [])]
        body = b"x" * request.get("bytes", 0)
        self.http.send_headers(stream, [(a.encode(), b.encode()) for a, b in headers], not body)
        if body:
            self.http.send_data(stream, body, True)
        self.transmit()
        response = {"headers": {}, "body": ""}
        while True:
            event = await asyncio.wait_for(self.events.get(), 30)
            assert not isinstance(event, ConnectionTerminated), event
            if event.stream_id != stream:
                continue
            if isinstance(event, StreamReset):
                return {"reset": True}
            if isinstance(event, HeadersReceived):
                response["headers"] |= {a.decode(): b.decode() for a, b in event.headers}
            if isinstance(event, DataReceived):
                response["body"] += event.data.decode()
            if event.stream_ended:
                return response


async def main(port, host, ca, requests):
    configuration = QuicConfiguration(alpn_protocols=H3_ALPN, server_name=host)
    configuration.load_verify_locations(ca)
    options = {"configuration": configuration, "create_protocol": Client}
    async with connect("127.0.0.1", int(port), **options) as client:
        print(json.dumps([await client.ask(host, one) for one in json.loads(requests)]))


asyncio.run(main(*sys.argv[1:]))
