"""An offline stand-in for pip-compile: update.py PYTHON_VERSION [--upgrade] [OTHER ARGUMENTS]."""

import os
import re
import sys
from pathlib import Path

NEWEST = {"numpy": "2.2.6", "six": "1.17.0"}  # In place of a package index.

python, *arguments = sys.argv[1:]
lock = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], f"requirements_lock_{python.replace('.', '_')}.txt")
pins = dict(NEWEST)
if lock.exists() and "--upgrade" not in arguments:
    pins.update(re.findall(r"^(\S+)==(\S+)", lock.read_text(), re.MULTILINE))

lines = [f"# Made from requirements.in by requirements.update, with arguments: {arguments}"]
for name in Path(__file__).with_name("requirements.in").read_text().split():
    if "==" not in name and name not in pins:
        sys.exit(f"No version of {name} is known. Pin it in requirements.in, as {name}==VERSION.")
    lines.append(name if "==" in name else f"{name}=={pins[name]}")
lock.write_text("\n".join(lines) + "\n")
print(f"Wrote {lock.name}, with arguments: {arguments}")
