"""Reading the actions that `aquery --output=proto` prints, as hashes that hold in any checkout."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tfci.bazel.names import label_key
from tfci.bazel.protos import message_type

QUERY_FLAGS = ("--output=proto", "--noinclude_commandline", "--include_artifacts", "--include_aspects")
# The keys of these actions hold absolute paths.
_OF_RUNFILES = ("SourceSymlinkManifest", "SymlinkTree")
# The inputs of these show what their last run read. Their keys cover those that are declared.
_COMPILES = ("CppCompile", "ObjcCompile")
# These are Bazel's own actions, so no `map_each` is behind their commands.
_NATIVE = (
    *_OF_RUNFILES,
    *_COMPILES,
    "CppArchive",
    "CppLink",
    "Genrule",
    "Middleman",
    "RunfilesTree",
    "TestRunner",
)
READS_FOLDER = "/"
# The fields of Bazel's analysis_v2.proto that are read: name, number, type, and whether it repeats.
_MESSAGES = {
    "Artifact": [
        ("id", 1, "uint32", False),
        ("path_fragment_id", 2, "uint32", False),
        ("is_tree_artifact", 3, "bool", False),
    ],
    "Action": [
        ("target_id", 1, "uint32", False),
        ("action_key", 3, "bytes", False),
        ("mnemonic", 4, "string", False),
        ("input_dep_set_ids", 8, "uint32", True),
        ("output_ids", 9, "uint32", True),
        ("discovers_inputs", 10, "bool", False),
    ],
    "Target": [("id", 1, "uint32", False), ("label", 2, "string", False)],
    "DepSet": [
        ("id", 1, "uint32", False),
        ("transitive_dep_set_ids", 2, "uint32", True),
        ("direct_artifact_ids", 3, "uint32", True),
    ],
    "PathFragment": [
        ("id", 1, "uint32", False),
        ("label", 2, "bytes", False),
        ("parent_id", 3, "uint32", False),
    ],
    "Container": [
        ("artifacts", 1, "Artifact", True),
        ("actions", 2, "Action", True),
        ("targets", 3, "Target", True),
        ("dep_set_of_files", 4, "DepSet", True),
        ("path_fragments", 8, "PathFragment", True),
    ],
}


def read_actions(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each action's target, and a hash of its command and of the names of its inputs and outputs.

    The hash is empty if Bazel gives no key for the command, as for compiling a generated folder of sources.
    It ends with READS_FOLDER if the command may be made from the files of a generated folder. Bazel has not
    yet called a `map_each` function for those, so the hash does not cover what that does.
    """
    graph = _container_type().FromString(path.read_bytes())
    labels = {target.id: label_key(target.label) for target in graph.targets}
    fragments = _hash_nodes(
        {one.id: (one.label, [one.parent_id] if one.parent_id else []) for one in graph.path_fragments}
    )
    files = {one.id: fragments[one.path_fragment_id] + b"/" * one.is_tree_artifact for one in graph.artifacts}

    def joined(artifacts: Iterable[int]) -> bytes:
        return b"".join([files[artifact] for artifact in artifacts])

    sets = _hash_nodes(
        {
            one.id: (joined(one.direct_artifact_ids), one.transitive_dep_set_ids)
            for one in graph.dep_set_of_files
        }
    )
    with_folders = _sets_with_folders(graph)
    for action in graph.actions:
        key = b"" if action.mnemonic in _OF_RUNFILES else action.action_key
        is_compile = action.discovers_inputs and action.mnemonic in _COMPILES
        inputs = () if is_compile else action.input_dep_set_ids
        parts = [key, joined(action.output_ids), *(sets[one] for one in inputs)]
        digest = _hash(b"\0".join(parts)).hex()
        if action.mnemonic not in _NATIVE and not with_folders.isdisjoint(inputs):
            digest += READS_FOLDER
        yield labels[action.target_id], digest if action.action_key else ""


def _sets_with_folders(graph: Any) -> set[int]:
    """Return the sets of files that hold a generated folder, at any depth."""
    folders = {one.id for one in graph.artifacts if one.is_tree_artifact}
    if not folders:
        return set()
    holders, pending = defaultdict(list), []
    for one in graph.dep_set_of_files:
        for inner in one.transitive_dep_set_ids:
            holders[inner].append(one.id)
        if not folders.isdisjoint(one.direct_artifact_ids):
            pending.append(one.id)
    found = set()
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += holders[node]
    return found


def _hash_nodes(nodes: dict[int, tuple[bytes, Any]]) -> dict[int, bytes]:
    """Hash each node's own bytes with the hashes of the nodes that it names. Chains can be very long."""
    hashes: dict[int, bytes] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if node in hashes:
            continue
        own, others = nodes[node]
        if missing := [other for other in others if other not in hashes]:
            pending += [node, *missing]
        else:
            hashes[node] = _hash(b"\0".join([own, *[hashes[other] for other in others]]))
    return hashes


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=10).digest()


@cache
def _container_type() -> Any:
    return message_type(_MESSAGES, "Container")
