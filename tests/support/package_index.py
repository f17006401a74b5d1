"""A package index as a WSGI app. It answers as PyPI does, or on request as another index."""

import hashlib
import json
from email.parser import BytesParser
from urllib.parse import quote

from packaging.utils import canonicalize_name

JSON = "application/vnd.pypi.simple.v1+json"
# What each answers to a name that it has, whatever the bytes.
NAME_TAKEN = {
    "pypiserver": ("409 Conflict", "Package already exists!"),
    "artifact-registry": ("400 Bad Request", "Requested entity already exists"),
    "nexus": ("400 Repository does not allow updating assets: pypi", ""),
    "new-nexus": ("400 Bad Request", "pypi/packages/x cannot be updated as asset already has content"),
    "new-artifactory": (
        "403 Forbidden",
        "Not enough permissions to delete/overwrite all artifacts under 'x'",
    ),
    "gitlab": ("400 Bad Request", '{"message": "Validation failed: File name has already been taken"}'),
    "artifactory": ("403 Forbidden", "Not enough permissions to delete/overwrite artifact 'pypi:x'"),
}


class PackageIndex:
    """Uploads go to /legacy/. `listing` is json, html, md5, bare (no hashes), or a status for every page."""

    def __init__(self, listing="json", kind="pypi"):
        self.files: dict[str, bytes] = {}
        self.uploads: list[str] = []
        self.downloads: list[str] = []
        self.yanked: set[str] = set()  # Shown in HTML listings.
        self.unavailable: set[str] = set()  # Files whose download fails.
        self.upload_time: str | None = None
        self.listing, self.kind = listing, kind
        # Called with the name of each upload; a status and body that it returns are the answer.
        self.before = lambda name: None

    def __call__(self, environ, start_response):
        if environ["REQUEST_METHOD"] == "POST":
            (status, body), content_type = self._upload(environ), "text/plain"
        else:
            status, body, content_type = self._get(environ["PATH_INFO"])
        start_response(status, [("Content-Type", content_type)])
        return [body if isinstance(body, bytes) else body.encode()]

    def _upload(self, environ):
        form = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        message = BytesParser().parsebytes(f"Content-Type: {environ['CONTENT_TYPE']}\r\n\r\n".encode() + form)
        [part] = [part for part in message.get_payload() if part.get_filename()]
        name, data = part.get_filename(), part.get_payload(decode=True)
        self.uploads.append(name)
        if answer := self.before(name):
            return answer
        if name in self.files and self.kind in NAME_TAKEN:
            return NAME_TAKEN[self.kind]
        if self.files.get(name, data) != data and self.kind == "pypi":
            return f"400 File already exists ({name!r}, with blake2_256 hash '0').", ""
        self.files[name] = data
        return "200 OK", ""

    def _get(self, path):
        if self.listing[0].isdigit():
            return self.listing, "", "text/plain"
        if path.startswith("/files/"):
            name = path.removeprefix("/files/")
            if name in self.unavailable:
                return "503 Service Unavailable", "", "text/plain"
            self.downloads.append(name)
            return "200 OK", self.files[name], "application/octet-stream"
        names = [name for name in self.files if path == f"/simple/{canonicalize_name(name.split('-')[0])}/"]
        if not names and path != "/simple/":
            return "404 Not Found", "", "text/plain"
        algorithm = "md5" if self.listing == "md5" else "sha256"
        hashes = {name: hashlib.new(algorithm, self.files[name]).hexdigest() for name in names}
        if self.listing == "json":
            files = [{"filename": n, "url": f"/files/{n}", "hashes": {algorithm: hashes[n]}} for n in names]
            files = [file | {"upload-time": self.upload_time} for file in files]
            return "200 OK", json.dumps({"meta": {"api-version": "1.1"}, "name": "", "files": files}), JSON
        fragments = {name: "" if self.listing == "bare" else f"#{algorithm}={hashes[name]}" for name in names}
        marks = {name: " data-yanked='broken'" if name in self.yanked else "" for name in names}
        links = (f'<a href="../../files/{quote(n)}{fragments[n]}"{marks[n]}>{n}</a>' for n in names)
        return "200 OK", "".join(links), "text/html"
