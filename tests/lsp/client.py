"""A small LSP client over real stdio, independent of pygls. The editor benchmark uses it too."""

from __future__ import annotations

import itertools
import json
import os
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

TIMEOUT = 60
Message = dict[str, Any]


class ResponseError(Exception):
    def __init__(self, error: Message) -> None:
        super().__init__(error["message"])
        self.code = error["code"]


class Client:
    """Reads on a thread, and handles what the server sends whenever a caller waits."""

    def __init__(self, command: Sequence[str], **popen: Any) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **popen)
        self.received: list[Message] = []  # the server's requests and notifications, in order
        self.handlers: dict[str, Callable[[Any], Any]] = {}  # a request with none is answered null
        self.timeout = TIMEOUT  # for each wait, in seconds
        self._responses: dict[int, Message] = {}
        self._inbox: queue.Queue[Message | None] = queue.Queue()
        self._ids = itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def initialize(self, folders: Sequence[Path], capabilities: Message, **more: Any) -> Message:
        params = {
            "processId": os.getpid(),
            "rootUri": folders[0].as_uri() if folders else None,
            "workspaceFolders": [{"uri": folder.as_uri(), "name": folder.name} for folder in folders],
            "capabilities": capabilities,
        }
        result = self.request("initialize", params | more)
        self.notify("initialized", {})
        return result["capabilities"]

    def notify(self, method: str, params: Any = None) -> None:
        self._send({"method": method, "params": params})

    def start(self, method: str, params: Any = None) -> int:
        number = next(self._ids)
        self._send({"id": number, "method": method, "params": params})
        return number

    def result(self, number: int) -> Any:
        response = self.until(lambda: self._responses.pop(number, None))
        if "error" in response:
            raise ResponseError(response["error"])
        return response["result"]

    def request(self, method: str, params: Any = None) -> Any:
        return self.result(self.start(method, params))

    def sent(self, method: str) -> list[Any]:
        """The parameters of each message of this kind that the server has sent."""
        return [message.get("params") for message in self.received if message["method"] == method]

    def until(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + self.timeout
        while not (outcome := condition()):
            try:
                message = self._inbox.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise TimeoutError(f"the server's last messages: {self.received[-3:]}") from None
            if message is None:
                raise EOFError("the server has closed its output")
            self._handle(message)
        return outcome

    def stop(self) -> int:
        try:
            if self.process.poll() is None:
                self.request("shutdown")
                self.notify("exit")
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self.process.stdin.close()

    def _handle(self, message: Message) -> None:
        if "method" not in message:
            self._responses[message["id"]] = message
            return
        self.received.append(message)
        handler = self.handlers.get(message["method"])
        result = handler(message.get("params")) if handler else None
        if "id" in message:
            self._send({"id": message["id"], "result": result})

    def _send(self, message: Message) -> None:
        if message.get("params", ...) is None:
            del message["params"]
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _read(self) -> None:
        length = 0
        with self.process.stdout as stream:
            for header in stream:
                if header.lower().startswith(b"content-length:"):
                    length = int(header.split(b":")[1])
                elif header == b"\r\n":
                    self._inbox.put(json.loads(stream.read(length)))
        self._inbox.put(None)
