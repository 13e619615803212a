#!/usr/bin/env bash
# Usage: tools/build.sh FOLDER TARGET [CMAKE_OPTION...]
# Configures FOLDER, which is relative to the repository, if it is new or options are given; then builds TARGET.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
folder=$1 target=$2
shift 2

if [[ ! -f $folder/CMakeCache.txt ]] && command -v ninja >/dev/null; then set -- -G Ninja "$@"; fi
if (($#)) || [[ ! -f $folder/build.ninja && ! -f $folder/Makefile ]]; then cmake -S . -B "$folder" "$@"; fi
cmake --build "$folder" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
