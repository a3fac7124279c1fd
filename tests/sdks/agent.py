"""A small agent made of Slack's or Lark's own SDK, to show that the fakes speak what the vendors speak.

usage: agent.py slack|feishu

It reads the variables that a brain would, takes events both by webhook and by socket, and answers each mention.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Headers = dict[str, str]


def serve_webhooks(take: Callable[[Headers, bytes], int]) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(take({name.title(): value for name, value in self.headers.items()}, body))
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)


def slack() -> None:
    from slack_sdk import WebClient
    from slack_sdk.signature import SignatureVerifier
    from slack_sdk.socket_mode import SocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest
    from slack_sdk.socket_mode.response import SocketModeResponse

    web = WebClient(os.environ["BRAIN_SLACK_TOKEN"], base_url=os.environ["BRAIN_SLACK_API_URL"] + "/")

    def answer(event: dict[str, Any]) -> None:
        if event["type"] == "app_mention":
            first = web.conversations_replies(channel=event["channel"], ts=event["ts"])["messages"][0]
            web.chat_postMessage(channel=event["channel"], thread_ts=event["ts"], text=first["text"].split()[-1])

    def webhook(headers: Headers, body: bytes) -> int:
        if not SignatureVerifier(os.environ["BRAIN_SLACK_SIGNING_SECRET"]).is_valid_request(body, headers):
            return 401
        answer(json.loads(body)["event"])
        return 200

    def envelope(client: SocketModeClient, request: SocketModeRequest) -> None:
        answer(request.payload["event"])
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))

    serve_webhooks(webhook)
    socket = SocketModeClient(os.environ["BRAIN_SLACK_APP_TOKEN"], web_client=web)
    socket.socket_mode_request_listeners.append(envelope)
    socket.connect()
    threading.Event().wait()


def feishu() -> None:
    import lark_oapi as lark
    from lark_oapi.api.im.v1 import P2ImMessageReceiveV1, ReplyMessageRequest, ReplyMessageRequestBody

    names = ("APP_ID", "APP_SECRET", "API_URL", "ENCRYPT_KEY", "VERIFICATION_TOKEN")
    app, secret, url, key, token = (os.environ[f"BRAIN_FEISHU_{name}"] for name in names)
    api = lark.Client.builder().app_id(app).app_secret(secret).domain(url).build()

    def answer(data: P2ImMessageReceiveV1) -> None:
        message = data.event.message
        if message.mentions:
            content = json.dumps({"text": json.loads(message.content)["text"].split()[-1]})
            body = ReplyMessageRequestBody.builder().msg_type("text").content(content).build()
            request = ReplyMessageRequest.builder().message_id(message.message_id).request_body(body).build()
            api.im.v1.message.reply(request)

    events = lark.EventDispatcherHandler.builder(key, token).register_p2_im_message_receive_v1(answer).build()

    def webhook(headers: Headers, body: bytes) -> int:
        request = lark.RawRequest()
        request.uri, request.headers, request.body = "/", headers, body
        return 200 if events.do(request).status_code == 200 else 401

    serve_webhooks(webhook)
    lark.ws.Client(app, secret, event_handler=events, domain=url).start()


{"slack": slack, "feishu": feishu}[sys.argv[1]]()
