#!/usr/bin/env bash
# Installs each kind of package outside the checkout, and uses it there. Leaves the system as it is.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
"$root/tools/setup.sh" python3-venv python3-dev git:git
rm -f "$root"/build/dist/*.deb "$root"/build/dist/*.tar.gz
"$root/tools/package.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Usage: check_program PROGRAM
check_program() {
  local folder
  folder=$(mktemp -d -p .)
  "$1" init "$folder/starter.json"
  "$1" run "$folder"
  local status=0
  "$1" run - <<<'{"rules": [{"op": "mean", "inputs": [["n"]], "claims": ["S(0) -> P(avg)"]}]}' >/dev/null || status=$?
  ((status == 1))
}

# Usage: check_prefix PREFIX
check_prefix() {
  check_program "$1/bin/shardsim"
  "$1/bin/shardsim" run "$1/share/shardsim/scenarios"
  "$root/tools/mpirun.sh" -n 2 "$1/bin/shardsim" run --backend mpi "$1/share/shardsim/scenarios/hsdp.json"

  rm -rf consumer
  test -f "$1/share/shardsim/docs/example.cpp"
  cp -r "$root/tests/release/0.1/examples" consumer
  cmake -S consumer -B consumer/build -DCMAKE_PREFIX_PATH="$1" --log-level=WARNING
  grep -F "shardsim_DIR:PATH=$1/" consumer/build/CMakeCache.txt
  cmake --build consumer/build
  consumer/build/example | grep 'caught: value_mismatch'
}

# Usage: check_pip_install ENVIRONMENT REQUIREMENT
check_pip_install() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
  check_program "$1/bin/shardsim"
  "$1/bin/shardsim" init "$1/starter.json"
  "$1/bin/python" -c 'import shardsim, sys; assert shardsim.run(sys.argv[1]).passed' "$1/starter.json"
}

"$root/tests/packages/gpu_check.sh"

echo "-- cmake --install"
cmake --install "$root/build" --prefix "$scratch/installed" >/dev/null
check_prefix "$scratch/installed"

echo "-- the tarball"
mkdir unpacked
tar --extract --file "$root"/build/dist/*.tar.gz --directory unpacked --strip-components 1
check_prefix "$scratch/unpacked"

echo "-- the .deb"
# apt says whether its dependencies can be met, and dpkg installs it in a root of its own.
apt-get install --simulate --quiet --no-install-recommends "$root"/build/dist/*.deb
mkdir -p system/var/lib/dpkg
PATH=$PATH:/usr/sbin:/sbin dpkg --root "$scratch/system" --log /dev/null --force-not-root --force-depends \
  --install "$root"/build/dist/*.deb 2>&1 | grep '^Setting up shardsim'
check_prefix "$scratch/system/usr"

echo "-- the wheel"
"$root/tests/packages/wheel.sh"

echo "-- a git URL, at the last commit"
check_pip_install from_git "git+file://$root"

echo "-- the RUNPATHs of all these"
for wheel in "$root"/build/dist/*.whl; do python3 -m zipfile --extract "$wheel" shardsim_wheel; done
"$root/tests/packages/runpaths.sh" . -path '*shardsim*'
