# shellcheck shell=bash
# Pythons of other platforms, for `scripts/test --platforms`: Windows' under wine, and Arm's under qemu.
# Source setup.sh first. This needs Debian 12 on x86-64.

WINDOWS=$TOOLS/windows
ARM=$TOOLS/arm

# setup_windows: lays out Python and MSYS2's bash in $WINDOWS, with all that tfci and its tests import.
setup_windows() {
  [[ -x /usr/lib/wine/wine64 ]] || _apt_install wine64 || return
  setup_packages ld:binutils git:git || return
  CONDA_SUBDIR=win-64 setup_conda windows/python python=3.12 || return
  CONDA_SUBDIR=win-64 setup_conda windows/msys2 m2-bash || return
  _setup_libraries "$WINDOWS/python/Lib/site-packages" x86_64-pc-windows-msvc || return
  _stamped "$WINDOWS/wine/.installed" wine8 || _make_windows || return
  _quietly wine "$WINDOWS/python/python.exe" "$CHECKOUT/scripts/lib/wine_git.py" --install "$WINDOWS/git"
}

# windows_pytest ARGS...: runs pytest in Windows' Python. Its files stay on drive Z, which git sees too.
windows_pytest() { _in_scratch _windows_pytest "$@"; }

_windows_pytest() {
  local temporary=Z:$PWD
  cd "$CHECKOUT" || return
  # Python needs pipes: wine gives it no valid handle for some other kinds of output.
  BAZEL_SH=Z:$WINDOWS/msys2/Library/usr/bin/bash.exe WINEPATH="Z:$WINDOWS/git;Z:$WINDOWS/python" \
    wine "$WINDOWS/python/python.exe" -m pytest -p no:cacheprovider --basetemp "$temporary/t" "$@" \
    </dev/null 2>&1 | cat
  return "${PIPESTATUS[0]}"
}

_make_windows() {
  _say "Making a Windows in $WINDOWS/wine"
  # Wine 8 crashes in this module, which Python can do without.
  rm -rf "$WINDOWS/wine" "$WINDOWS/python/DLLs/_wmi.pyd"
  _quietly wine wineboot --init && _quietly wine winecfg -v win10 && _in_scratch _add_random_numbers &&
    echo wine8 >"$WINDOWS/wine/.installed"
}

# wine PROGRAM ARGS...: with these overrides, wine downloads neither Mono nor Gecko.
# NumPy needs the C library that came with Python, and file names that are not ASCII need the locale.
wine() {
  LC_ALL=C.UTF-8 PYTHONDONTWRITEBYTECODE='' WINEPREFIX=$WINDOWS/wine WINEDEBUG=-all \
    WINEDLLOVERRIDES='mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe=;ucrtbase=n,b' \
    /usr/lib/wine/wine64 "$@"
}

# setup_arm: makes $ARM/python/bin/emulated, which starts Arm's Python. It registers nothing with the kernel.
setup_arm() {
  local python=$ARM/python
  CONDA_SUBDIR=linux-aarch64 setup_conda arm/python 'python=3.12 sysroot_linux-aarch64=2.28' || return
  _setup_libraries "$python/lib/python3.12/site-packages" aarch64-manylinux_2_28 || return
  [[ -x $ARM/qemu-aarch64-static ]] || _in_scratch _unpack_qemu || return
  # With -0, sys.executable is this script, so Python can start itself.
  # shellcheck disable=SC2016
  printf '#!/bin/bash\nPYTHONDONTWRITEBYTECODE= exec %q -L %q -0 "$0" %q "$@"\n' "$ARM/qemu-aarch64-static" \
    "$python/aarch64-conda-linux-gnu/sysroot" "$python/bin/python3.12" >"$python/bin/emulated"
  chmod +x "$python/bin/emulated"
}

# _setup_libraries FOLDER PLATFORM: pip would judge the dependencies' markers by this machine, so uv installs.
_setup_libraries() {
  local folder=$1 inputs
  inputs="$CHECKOUT $(_digest "$CHECKOUT/pyproject.toml")"
  _stamped "$folder/.installed" "$inputs" && return
  _say "Installing tfci's dependencies into $folder"
  _setup_installer && _pip "$TOOLS/installer" install uv || return
  "$TOOLS/installer/bin/uv" pip install --quiet --python "$TOOLS/installer/bin/python" --python-version 3.12 \
    --python-platform "$2" --target "$folder" --editable "${CHECKOUT}[upload]" pytest pyyaml &&
    echo "$inputs" >"$folder/.installed"
}

# Rust's extensions call ProcessPrng, which wine 8 lacks. This library forwards it to an older equivalent.
_add_random_numbers() {
  printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >forward.def
  ld -m i386pep --shared -e 0 -o "$WINDOWS/wine/drive_c/windows/system32/bcryptprimitives.dll" forward.def
}

_unpack_qemu() {
  _say "Unpacking qemu into $ARM"
  _quietly apt-get download qemu-user-static &&
    dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/qemu-aarch64-static &&
    mv usr/bin/qemu-aarch64-static "$ARM"
}
