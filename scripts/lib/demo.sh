# shellcheck shell=bash
# The git repositories that scripts/demo, the tutorial's test and scripts/outputs.py work in.

EXAMPLE=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../examples/mini_tensorflow" && pwd)
export TFCI=py311,linux_x86,disk_cache

# enter_a_copy FOLDER: makes a new git repository of the example's files there, and goes into it.
enter_a_copy() {
  rm -rf "${1:?}" && mkdir -p "$1"
  tar -c -C "$EXAMPLE" --exclude='./bazel-*' --exclude=./build_output --exclude=./dist . | tar -x -C "$1"
  cd "$1" || return
  edit "s/^default_profiles = .*/default_profiles = \"$TFCI\"/" tfci.toml
  git init -q -b main
}

# The author and the date are fixed, so that a reader's commits have the hashes that the manual shows.
commit() {
  git add -A
  GIT_AUTHOR_DATE=2026-01-05T12:00:00Z GIT_COMMITTER_DATE=2026-01-05T12:00:00Z \
    git -c user.name=demo -c user.email=demo@example.com -c commit.gpgSign=false commit -qm "$1"
}

# edit SCRIPT FILE: `sed -i`, for the sed of macOS too.
edit() { sed -i.old "$1" "$2" && rm "$2.old"; }

# write_activate FILE: writes the file that takes a reader's shell into this folder, with this tfci on its PATH.
write_activate() {
  local programs
  programs=$(dirname "$(command -v tfci)")
  [[ $TFCI != *no_docker* ]] || programs+=:$(dirname "$(command -v bazel)")
  # shellcheck disable=SC2016 # The reader's shell expands it.
  printf 'export PATH=%q:"$PATH"\nunset TFCI\ncd %q\n' "$programs" "$PWD" >"$1"
}

# The tutorial's history. One commit breaks a test that the job pycpp leaves out, so the job still passes.
make_tutorial_history() {
  local number header=tensorflow/lite/arena.h
  cat >$header <<'EOF'
// The number of 64-byte blocks that hold this many bytes.
static long Blocks(long bytes) { return (bytes + 63) / 64; }
EOF
  cat >tensorflow/lite/arena_test.c <<'EOF'
#include "tensorflow/lite/arena.h"
#include "tools/check.h"

int main(void) {
  CHECK_EQ("full_block", Blocks(64), 1);
  return finish("arena_test");
}
EOF
  printf '\nc_test(name = "arena_test", size = "small", srcs = ["arena.h", "arena_test.c"])\n' >>tensorflow/lite/BUILD
  commit "Add the example"
  for number in {1..12}; do
    case $number in
      7) edit 's|(bytes + 63) / 64|bytes / 64 + 1|' $header && commit "Simplify the count of blocks" ;;
      3 | 10) echo "// Note $number" >>$header && commit "Add note $number to the arena" ;;
      *) echo "Note $number" >>NOTES && commit "Add note $number" ;;
    esac
  done
}

# The history of `scripts/demo bisect`.
make_long_history() {
  local number source=tensorflow/c/c_api.c
  for number in {0..40}; do
    case $number in
      9) edit 's/long b)/long c)/' $source ;;
      22) edit 's/long c)/long b)/' $source ;;
      29) edit 's/a + b/a - b/' $source ;;
      5 | 13 | 17 | 25 | 35) echo "// Note $number" >>$source ;;
      *) echo "Note $number" >>NOTES ;;
    esac
    commit "Change $number"
  done
}

# Writes a test from its name, and from each of its cases as NAME=CONDITION.
add_test() {
  local name=$1 case
  shift
  {
    printf 'import os\nimport sys\nimport unittest\n\nsys.path.append("units")\nfrom units import *\n\n\nclass Test(unittest.TestCase):\n'
    for case; do
      printf '    def test_%s(self):\n        self.assertTrue(%s)\n\n' "${case%%=*}" "${case#*=}"
    done
  } >"units/$name.py"
  printf '\npython_test(name = "%s", src = "%s.py", data = ["units.py"])\n' "$name" "$name" >>units/BUILD
}

# The history of `scripts/demo triage`.
make_triage_history() {
  mkdir units
  echo 'load("//tools:rules.bzl", "python_test")' >units/BUILD
  printf 'MINUTE = 60\nHOUR = 60 * MINUTE\nDAY = 25 * HOUR\nKIB = 1000\n' >units/units.py
  add_test hour_test 'seconds=HOUR == 3600'
  add_test time_test 'day=DAY == 24 * HOUR' 'minute=MINUTE == 60'
  add_test size_test 'kib=KIB == 1024'
  # It fails on every fourth run, starting with the first, so that the demo always meets the flake.
  add_test clock_test 'tick=int(os.popen("echo >>/tmp/ticks; wc -l </tmp/ticks").read()) % 4 != 1'
  add_test order_test 'order=MINUTE < HOUR < DAY'
  commit "A red base"
  edit 's/MINUTE = 60/MINUTE = 100/' units/units.py
  commit "The change"
}

# Two versions of a small wheel, for the manual's `wheel diff --deep`. The second has more kernels and fewer tables.
make_two_wheels() {
  local version number
  for version in 1 2; do
    mkdir -p wheel/minitf
    {
      for number in $(seq $((version * 3))); do
        echo "namespace kernels { int conv${number}[$((number * 4000))] = {1}; }"
      done
      echo "namespace tables { int lookup[$((40000 / version))] = {1}; }"
      echo "namespace runtime { int pool[$((version * 6000))] = {1}; }"
    } | g++ -shared -fPIC -x c++ - -o wheel/minitf/libminitf.so
    (cd wheel && python3 -m zipfile -c "../minitf-$version.0-cp311-cp311-linux_x86_64.whl" minitf)
  done
}
