"""A dependency with a history, and projects that bump their pin of it."""

import base64
import hashlib

from support.bazel9 import add_stub_modules
from support.planting import LAUNCHER, RULES, VERSIONS

# The test's exit code is the dependency's `code`. It cannot be judged unless the two agree on `api`.
CHECK_SUBMODULE = 'grep -qx "$(cat ext/dep/api)" apis || exit 125; . ./own.sh; exit "$(cat ext/dep/code)"'
PATCH = "--- a/value\n+++ b/value\n@@ -1 +1 @@\n-unpatched\n+patched\n"
DEPENDENCY_BUILD = 'exports_files(["code", "value"])\n'
_BUILD = """\
load(":rules.bzl", "check_test")
genrule(
    name = "both",
    srcs = ["@{name}//:code", "@{name}//:value"],
    outs = ["both.txt"],
    cmd = "grep -qx patched $(location @{name}//:value) && cp $(location @{name}//:code) $@",
)
check_test(name = "test", data = [":both"], script = "exit $(cat both.txt)")
"""
_RC = """\
startup --host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC
common --noenable_bzlmod
common --repository_disable_download --distdir=distdir
"""
# A rule with the attributes of TensorFlow's, whose labels are strings.
TF_RULE = """\
def _archive(ctx):
    ctx.download_and_extract(ctx.attr.urls, sha256 = ctx.attr.sha256, stripPrefix = ctx.attr.strip_prefix)
    for patch in ctx.attr.patch_file:
        ctx.patch(Label(patch), strip = 1)
    for label, name in ctx.attr.link_files.items():
        ctx.symlink(Label(label), name)

_tf_http_archive = repository_rule(_archive, attrs = {
    "urls": attr.string_list(),
    "sha256": attr.string(),
    "strip_prefix": attr.string(),
    "patch_file": attr.string_list(),
    "link_files": attr.string_dict(),
})

def tf_http_archive(**kwargs):
    _tf_http_archive(**kwargs)
"""


class Upstream:
    """A dependency's own repository, beside a project."""

    def __init__(self, project, name="dep", files=None):
        self.name, self.repository, self.commits = name, project.beside(name), []
        self.path = self.repository.root
        self.repository.git("init", "-q", "-b", "main")
        self.repository.git("config", "uploadpack.allowFilter", "true")
        self.add({"code": 0, "api": 1, "value": "unpatched", **(files or {})})

    def add(self, files=None, count=1):
        """Add some commits, of which the first changes some files, and return that one."""
        for name, text in (files or {}).items():
            self.repository.write(name, f"{text}\n")
        first = len(self.commits)
        for _ in range(count):
            self.repository.write("number", str(len(self.commits)))
            self.commits.append(self.repository.commit(f"{self.name} {len(self.commits)}"))
        return self.commits[first]

    def with_culprit(self, before=3, after=3):
        self.add(count=before)
        return self.add({"code": 1}, count=after + 1)

    def archive(self, project, commit):
        """Put a commit's archive into a project's distdir, and return the attributes that name it."""
        file = project.root / "distdir" / f"{commit}.tar.gz"
        file.parent.mkdir(exist_ok=True)
        self.repository.git("archive", f"--prefix={self.name}-{commit}/", f"--output={file}", commit)
        digest = hashlib.sha256(file.read_bytes())
        return {
            "url": f"file://{self.path}/archive/{commit}.tar.gz",
            "prefix": f"{self.name}-{commit}",
            "sha256": digest.hexdigest(),
            "integrity": f"sha256-{base64.b64encode(digest.digest()).decode()}",
            "commit": commit,
            "remote": self.path,
        }

    def state(self):
        """Every file of the repository, with the time of its last change."""
        return {path: path.stat().st_mtime_ns for path in self.path.rglob("*") if path.is_file()}


def add_submodule(project, upstream, path="ext/dep"):
    project.env["GIT_ALLOW_PROTOCOL"] = "file"
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(upstream.path), path)


def pin_submodule(project, commit, files=None, path="ext/dep"):
    project.git("-C", path, "checkout", "-q", commit)
    for name, text in (files or {}).items():
        project.write(name, f"{text}\n")
    return project.commit("bump")


def make_workspace(project, name="dep", version=None, module=None):
    """Write a workspace whose `//:test` exits with a dependency's code, and builds only with its patch."""
    project.write(".gitignore", "/bazel-*\n")
    project.write(".bazelrc", _RC)
    project.write("WORKSPACE", "")
    project.write("rules.bzl", RULES.replace("LEDGER", "/dev/null"))
    project.write("BUILD", _BUILD.format(name=name))
    project.write("value.patch", PATCH)
    project.write("dep.BUILD", DEPENDENCY_BUILD)
    if module is not None:
        add_stub_modules(project.root, module)
    if version:
        project.write(".bazelversion", f"{VERSIONS[version]}\n")
        project.fake("bazel", LAUNCHER)
        rc = f"startup --output_user_root={project.home}/cache/bazel\nbuild --spawn_strategy=local"
        project.append(".bazelrc", rc)
