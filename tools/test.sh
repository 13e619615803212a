#!/usr/bin/env bash
# Usage: tools/test.sh [--with-torch | --all] [CMAKE_OPTION...]
# Installs what is missing, builds everything and runs the tests. --with-torch adds those of the Python package, on
# the newest and the oldest PyTorch, and --all also those of the HTML page and of the packages.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

suites=(native)
options=()
for argument in "$@"; do
  case $argument in
    --with-torch) suites=(native wheel torch) ;;
    --all) suites=(native browser packages torch) ;;
    *) options+=("$argument") ;;
  esac
done
# pip then builds with the same compiler and options as build/, so that ccache has most of the objects.
export CXX=${CXX:-c++} CMAKE_ARGS="${options[*]}" PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

test_native() {
  tools/setup.sh libopenmpi-dev openmpi-bin python3-jsonschema python3-pytest libz3-dev
  tools/build.sh build all -DSHARDSIM_TESTS=ON -DSHARDSIM_LEMMA_TESTS=ON "${options[@]}"
  ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
  # The distribution's packages are for its own Python, which may not be the first on the PATH.
  local python=python3
  python3 -c 'import jsonschema, pytest' 2>/dev/null || python=/usr/bin/python3
  $python tools/regenerate.py --check
  $python tests/schema/schema_test.py build/shardsim
  $python -m pytest --quiet tests/docs tests/release
}

test_browser() {
  tools/setup.sh chromium:chromium fonts-dejavu-core python3-venv
  [[ -x build/browser/bin/pip ]] || python3 -m venv build/browser
  build/browser/bin/pip install --quiet pytest playwright==1.66.1
  build/browser/bin/python -m pytest --quiet tests/browser
}

test_wheel() {
  tools/packaging/wheel.sh
}

# Usage: test_python_in ENVIRONMENT [PYTEST_ARGUMENT...]
test_python_in() {
  tests/python/environment.sh "$1"
  "build/$1/bin/python" -m pip install --quiet --force-reinstall build/dist/*.whl
  "build/$1/bin/python" -m pytest "${@:2}"
}

# The suite `wheel` or `packages` has built what this installs.
test_torch() {
  test_python_in torch
  test_python_in torch-oldest --numprocesses 2 tests/python/test_{versions,proofs,written_ops,check_*,launch_*}.py
}

test_packages() {
  tests/packages/check.sh
}

for suite in "${suites[@]}"; do "test_$suite"; done
