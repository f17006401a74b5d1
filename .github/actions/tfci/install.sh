#!/usr/bin/env bash
# install.sh PYTHON: installs tfci into $RUNNER_TEMP/tfci, once in a job. It changes nothing else.
set -euo pipefail

python=${1:?}
venv=${RUNNER_TEMP:?}/tfci
source=$(cd "$(dirname "$0")/../../.." && pwd)

# A runner goes on if it cannot empty its temporary folder, and a job may use two versions of the action.
stamp="$source ${GITHUB_RUN_ID:-} ${GITHUB_RUN_ATTEMPT:-} ${GITHUB_JOB:-}"
if [[ -f $venv/installed && $(<"$venv/installed") == "$stamp" ]]; then
  exit
fi
rm -rf "$venv"

# These are meant for the job's own packages. Its index, proxy and certificates do apply.
unset PYTHONHOME PYTHONPATH PIP_CONSTRAINT PIP_NO_DEPS PIP_PREFIX PIP_REQUIRE_HASHES PIP_ROOT PIP_TARGET

# A Python with a libpython looks for it where it was built. For setup-python's, only GitHub's own machines
# have that folder. LD_LIBRARY_PATH would reach the build, so tfci gets a copy that is told the real place.
libraries=
if [[ $OSTYPE == linux* ]]; then
  python=$(readlink -f "$python")
  prefix=${python%/*/*}
  shared=("$prefix"/lib/libpython3*.so*)
  if [[ -e ${shared[0]} ]]; then
    libraries=$prefix/lib
    export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    # A whole prefix, so that it also serves the venvs that tfci makes.
    mkdir -p "$venv/base/bin"
    ln -s "$libraries" "$prefix/include" "$venv/base"
    cp "$python" "$venv/base/bin"
    python=$venv/base/bin/${python##*/}
    chmod u+w "$python"
  fi
fi

"$python" -I -m venv "$venv"
scripts=$venv/bin
if [[ -d $venv/Scripts ]]; then # Windows, whose Python needs its own spelling of the path.
  scripts=$venv/Scripts
  source=$(cygpath --mixed "$source")
fi
"$scripts/python" -I -m pip install --quiet --no-user --disable-pip-version-check "${source}[upload]"
if [[ -n $libraries ]]; then
  # tfci depends on patchelf. An RPATH, unlike a RUNPATH, goes before the job's own LD_LIBRARY_PATH.
  "$venv/bin/patchelf" --force-rpath --set-rpath "$libraries" "$python"
fi
echo "$stamp" >"$venv/installed"
