#!/usr/bin/env bash
# Sets the step's output python-path to a Python on PATH that can run tfci, if there is one.
set -euo pipefail

# Debian packages ensurepip apart, and a Python that was built by hand may lack the other modules.
# Not all of tfci's dependencies have wheels for a free-threaded Python, or for one that is too new.
probe='
import ctypes, ensurepip, lzma, os, sqlite3, ssl, sys, sysconfig, venv
fits = sys.implementation.name == "cpython" and (3, 11) <= sys.version_info < (3, 15)
if not fits or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
print(os.path.realpath(sys._base_executable), end="")  # Windows would add a CR.
'
for name in python3.12 python3.13 python3.11 python3.14 python3 python; do
  if path=$("$name" -I -c "$probe" 2>/dev/null); then
    echo "python-path=$path" >>"$GITHUB_OUTPUT"
    exit
  fi
done
echo "There is no Python 3.11 to 3.14 with venv on PATH. If setup-python has none for this system, install one."
