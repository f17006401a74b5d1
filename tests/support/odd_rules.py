"""Rules whose work, or whose inputs, no target's graph shows."""

import os

ACTIONS = """\
def _action(ctx, name, command, **more):
    out = ctx.actions.declare_file(ctx.label.name + name)
    ctx.actions.run_shell(outputs = [out], command = command + " > " + out.path, **more)
    return out

def _grouped(ctx):
    failing = depset([_action(ctx, ".failing", "false")])
    if ctx.attr.group == "runfiles":
        return [DefaultInfo(runfiles = ctx.runfiles(transitive_files = failing))]
    return [OutputGroupInfo(**{ctx.attr.group: failing})]

grouped = rule(_grouped, attrs = {"group": attr.string()})

def _pruned(ctx):
    out, unused = [ctx.actions.declare_file(ctx.label.name + name) for name in (".out", ".unused")]
    ctx.actions.run(
        executable = "/bin/sh",
        arguments = ["-c", "cat {}/parts/* > {}; touch {}".format(ctx.label.package, out.path, unused.path)],
        inputs = ctx.files.srcs,
        outputs = [out, unused],
        unused_inputs_list = unused,
    )
    return [DefaultInfo(files = depset([out]))]

pruned = rule(_pruned, attrs = {"srcs": attr.label_list(allow_files = True)})

def _stamped(ctx):
    out = _action(ctx, ".out", "cat " + ctx.info_file.path, inputs = [ctx.info_file])
    return [DefaultInfo(files = depset([out]))]

stamped = rule(_stamped)

def _sources(ctx):
    out = ctx.actions.declare_directory("made.cc")
    ctx.actions.run_shell(outputs = [out], command = "echo 'int f() { return VALUE; }' > %s/f.cc" % out.path)
    return [DefaultInfo(files = depset([out]))]

sources = rule(_sources)
"""
# Each repository is made from the file that list.json gives for its name.
REPOSITORIES = """\
def listed(ctx, key):
    root = ctx.path(Label("//:BUILD")).dirname
    return root.get_child(json.decode(ctx.read(root.get_child("list.json")))[key])

def _write(ctx, text):
    ctx.file("BUILD", 'exports_files(["copy"])')
    ctx.file("copy", text)
    return ctx.repo_metadata(reproducible = True) if hasattr(ctx, "repo_metadata") else None

def _read(ctx):
    return _write(ctx, ctx.read(listed(ctx, "read")))

def _executed(ctx):
    ctx.watch(ctx.workspace_root.get_child("build_output/runner"))
    return _write(ctx, ctx.execute(["cat", listed(ctx, "executed")]).stdout)

def _linked(ctx):
    ctx.symlink(listed(ctx, "linked"), "BUILD")

def _given(ctx):
    return _write(ctx, ctx.attr.text)

read = repository_rule(_read)
executed = repository_rule(_executed)
linked = repository_rule(_linked)
given = repository_rule(_given, attrs = {"text": attr.string()})

def _extension(ctx):
    given(name = "extended", text = ctx.read(listed(ctx, "extended")))

extension = module_extension(_extension)
"""
_RULES = ("read", "executed", "linked")
_CALLS = "".join(f'{name}(name = "{name}")\n' for name in _RULES)
MODULE = "".join(f'{name} = use_repo_rule("//:repositories.bzl", "{name}")\n' for name in _RULES) + _CALLS
MODULE += 'use_repo(use_extension("//:repositories.bzl", "extension"), "extended")\n'
WORKSPACE = (
    f'load("//:repositories.bzl", "executed", "given", "linked", "read")\n{_CALLS}given(name = "extended")'
)


def execute_again(project):
    """Make Bazel run the rule `executed` again, as a new runner would. An edit of its file does not."""
    project.write("build_output/runner", os.urandom(8).hex())
