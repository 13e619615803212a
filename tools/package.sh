#!/usr/bin/env bash
# Installs what is missing, builds, and leaves a .deb, a tarball, a wheel and the GPU check in build/dist.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools/setup.sh dpkg-dev file
# Given an option, CMake looks again for dpkg's tools.
tools/build.sh build shardsim_with_backends --log-level=WARNING
cpack --config build/CPackConfig.cmake -B "$PWD/build/dist"
tools/packaging/gpu_check.sh
tools/packaging/wheel.sh
