#!/usr/bin/env bash
# Usage: tools/test.sh [--with-torch | --all] [CMAKE_OPTION...]
# Installs what is missing, builds everything and runs the tests. --with-torch adds those of the Python package, and
# --all also those of the HTML page and of the packages.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

suites=(native)
options=()
for argument in "$@"; do
  case $argument in
    --with-torch) suites=(native torch) ;;
    --all) suites=(native browser torch packages) ;;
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

test_torch() {
  local python=build/torch/bin/python
  if ! $python -c 'import torch' 2>/dev/null; then
    rm -rf build/torch
    # conda-forge has a build for CPUs alone; PyPI's brings gigabytes of CUDA libraries.
    if command -v micromamba >/dev/null; then
      micromamba create --quiet --yes --prefix "$PWD/build/torch" --channel conda-forge pytorch-cpu=2.14.1 numpy pip </dev/null
    else
      tools/setup.sh python3-venv python3-dev
      python3 -m venv build/torch
      $python -m pip install --quiet torch==2.14.1 numpy
    fi
  fi
  $python -m pip install --quiet pytest expecttest
  rm -f build/dist/*.whl
  $python -m pip wheel --quiet --no-deps --wheel-dir build/dist .
  $python -m pip install --quiet --force-reinstall --no-deps build/dist/*.whl
  $python -m pytest
}

test_packages() {
  tests/packages/check.sh
}

for suite in "${suites[@]}"; do "test_$suite"; done
