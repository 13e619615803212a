#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests. Any arguments are options for CMake.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools/setup.sh libopenmpi-dev openmpi-bin
tools/build.sh build all -DSHARDSIM_TESTS=ON "$@"
cd build
ctest --output-on-failure --no-tests=error --parallel "$(nproc)"
