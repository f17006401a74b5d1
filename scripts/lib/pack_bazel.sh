#!/usr/bin/env bash
# Writes a tar of what Bazel needs from its conda prefix, about half of it: pack_bazel.sh PREFIX
set -euo pipefail
cd -P "$1"

libraries() {
  ldd bin/bazel-real lib/jvm/lib/server/libjvm.so \
    share/bazel/install/*/{daemonize,linux-sandbox,process-wrapper} |
    grep -F "=> $PWD/" | awk '{ print "lib/" $1 }' | sort -u
}

libraries | tar --create --dereference --owner=0 --group=0 --mode=a+rX \
  --exclude=src.zip --exclude=ct.sym --exclude=fonts --exclude='classes_*.jsa' \
  --files-from=- path bin/bazel-real share/bazel/install lib/jvm
