"""The part of Cloud Storage's JSON API that tfci uses, with preconditions and checksums, as a WSGI app."""

import base64
import json
import threading
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qsl

import google_crc32c

BUCKET = "tfci-test"
_PAGE = 2


class Bucket:
    def __init__(self, name: str = BUCKET) -> None:
        self.name = name
        self.objects: dict[str, bytes] = {}
        # Called with "list", "stat", "get", "put" or "delete" and a name; a status it returns is the answer.
        self.before: Callable[[str, str], int | None] = lambda action, name: None
        # Applied to bytes on their way in and out.
        self.in_transit: Callable[[bytes], bytes] = lambda data: data
        self.sessions: list[tuple[dict, dict, bytearray]] = []
        self._lock = threading.Lock()

    def __call__(self, environ, start_response):
        request = environ["wsgi.input"].read(_length(environ))
        with self._lock:
            status, body, headers = self._answer(environ, request)
        if status >= 400:
            body = {"error": {"code": status, "message": HTTPStatus(status).phrase}}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        start_response(f"{status} {HTTPStatus(status).phrase}", list(headers.items()))
        return [data]

    def _answer(self, environ, body):
        path, query = (
            environ["PATH_INFO"].encode("latin-1").decode(),
            dict(parse_qsl(environ["QUERY_STRING"])),
        )
        if path == "/session":
            return self._continue(int(query["upload_id"]), environ["HTTP_CONTENT_RANGE"], body)
        _, found, name = path.partition(f"/b/{self.name}/o")
        if not found:
            return 404, None, {}
        if query.get("uploadType") == "resumable":
            self.sessions.append((json.loads(body), query, bytearray()))
            session = f"http://{environ['HTTP_HOST']}/session?upload_id={len(self.sessions) - 1}"
            return 200, {}, {"Location": session}
        if query.get("uploadType") == "multipart":
            parts = body.split(b"\r\n" + body.partition(b"\r\n")[0])
            resource, data = (part.partition(b"\r\n\r\n")[2] for part in parts[:2])
            return self._put(json.loads(resource), query, data)
        if not name:
            return self._list(query)
        return self._object(environ["REQUEST_METHOD"], name[1:], query)

    def _list(self, query):
        if status := self.before("list", query["prefix"]):
            return status, None, {}
        after = query.get("pageToken", "")
        names = sorted(name for name in self.objects if name.startswith(query["prefix"]) and name > after)
        if query.get("delimiter"):
            inner = {name: name.removeprefix(query["prefix"]).partition("/") for name in names}
            prefixes = sorted({f"{query['prefix']}{folder}/" for folder, slash, _ in inner.values() if slash})
            return (
                200,
                {
                    "items": [self._resource(name) for name in names if not inner[name][1]],
                    "prefixes": prefixes,
                },
                {},
            )
        more = {"nextPageToken": names[_PAGE - 1]} if len(names) > _PAGE else {}
        return 200, {"items": [self._resource(name) for name in names[:_PAGE]], **more}, {}

    def _object(self, method, name, query):
        if method == "DELETE":
            action = "delete"
        elif query.get("alt") == "media":
            action = "get"
        else:
            action = "stat"
        if status := self.before(action, name):
            return status, None, {}
        if name not in self.objects:
            return 404, None, {}
        if action == "delete":
            del self.objects[name]
            return 204, b"", {}
        if action == "get":
            data = self.objects[name]
            return 200, self.in_transit(data), {"X-Goog-Hash": f"crc32c={_crc32c(data)}"}
        return 200, self._resource(name), {}

    def _continue(self, number, content_range, body):
        resource, query, received = self.sessions[number]
        span, _, total = content_range.removeprefix("bytes ").partition("/")
        if span != "*":
            received[int(span.partition("-")[0]) :] = body
        if total != str(len(received)):
            return 308, b"", {"Range": f"bytes=0-{len(received) - 1}"}
        return self._put(resource, query, bytes(received))

    def _put(self, resource, query, data):
        name, data = resource["name"], self.in_transit(data)
        if status := self.before("put", name):
            return status, None, {}
        if query.get("ifGenerationMatch") == "0" and name in self.objects:
            return 412, None, {}
        if resource.get("crc32c", _crc32c(data)) != _crc32c(data):
            return 400, None, {}
        self.objects[name] = data
        return 200, self._resource(name), {}

    def _resource(self, name):
        data = self.objects[name]
        return {"bucket": self.name, "name": name, "size": str(len(data)), "crc32c": _crc32c(data)}


def _length(environ) -> int:
    return int(environ.get("CONTENT_LENGTH") or 0)


def _crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()
