"""Make an installer wheel, which has metadata and no code. Called like TensorFlow's setup.py."""

import argparse
import os
from pathlib import Path

from build_wheel import build_wheel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("command", choices=["bdist_wheel"])
parser.add_argument("--dist-dir", type=Path, required=True)
parser.add_argument("--version", required=True)
args = parser.parse_args()
if os.environ.get("collaborator_build") != "True":  # noqa: SIM112
    parser.error("set collaborator_build=True to make an installer wheel")

name = os.environ.get("project_name", "tensorflow").replace("-", "_")  # noqa: SIM112
wheel = args.dist_dir / f"{name}-{args.version}-py3-none-any.whl"
wheel.parent.mkdir(parents=True, exist_ok=True)
build_wheel(wheel, [])
print(f"Wrote {wheel}")
