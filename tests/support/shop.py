"""A small project with a generated pipeline, for the stand-in host."""

import json

from support.ci_host import SOURCE, Host
from support.project import need
from support.suites import HOST_RC, SH_TEST, add_test


class Shop:
    """A workspace whose actions and tests note each time that they really run."""

    def __init__(self, project, ci, pipeline, *options):
        need("bazel")
        self.project, self._notes, self._flake = project, project.home / "ran", project.home / "flake"
        project.write(self._notes, "")
        project.write(".gitignore", "bazel-*\n")
        project.write("WORKSPACE", 'workspace(name = "shop")')
        # Bazel's own default is in each job's new home folder.
        project.write(".bazelrc", "\n".join(line for line in HOST_RC.split("\n") if "{home}" not in line))
        project.write("rules.bzl", SH_TEST)
        project.write("BUILD", 'load(":rules.bzl", "sh_test")\n')
        command = f"echo library >>{self._notes}; echo built >$@"
        project.append("BUILD", f'genrule(name = "library", outs = ["library.txt"], cmd = "{command}")')
        # It would take in a cache or logs that lie in the checkout.
        project.append(
            "BUILD", 'filegroup(name = "all_files", srcs = glob(["**"], exclude = ["bazel-*/**"]))'
        )
        project.write("shared.txt", "0\n")
        self.set_test("cart", "exit 0")
        self.set_test("price", "exit 0")
        self.set_test("clock", f"if rm {self._flake} 2>/dev/null; then echo clock is late; exit 1; fi")
        project.tfci("init", "--image=none", "--ci", ci, *options)
        project.replace(pipeline, 'INSTALL_TFCI_FROM: ""', f"INSTALL_TFCI_FROM: {SOURCE}")
        self.host = Host(project)

    def set_test(self, name, script):
        add_test(
            self.project, name, f"echo {name} >>{self._notes}\n{script}", data=["shared.txt", ":library"]
        )

    def affect_every_test(self):
        self.project.append("shared.txt", str(self.host.number()))

    def flake_once(self):
        self._flake.touch()

    def ran(self):
        """What has run since the last call."""
        names = self._notes.read_text().split()
        self._notes.write_text("")
        return sorted(names)


def result_of(job):
    return json.loads((job.artifact / "result.json").read_text())


def labels(job):
    return [test["label"] for test in result_of(job)["tests"]]
