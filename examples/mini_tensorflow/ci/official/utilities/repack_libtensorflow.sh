#!/usr/bin/env bash
# Gives the built archive its release name: repack_libtensorflow.sh OUTPUT_DIR SUFFIX
set -euo pipefail

mkdir -p "$1"
install -m 644 bazel-bin/tensorflow/tools/lib_package/libtensorflow.tar.gz "$1/libtensorflow${2:-}.tar.gz"
