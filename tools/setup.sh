#!/usr/bin/env bash
# Installs what building and testing need, and any further Debian packages that are named. Does nothing, and prints
# nothing, where all are there.
set -euo pipefail

# Other systems bring their own packages, and CMake names any that is missing.
command -v apt-get >/dev/null || exit 0

# After the colon is a program that makes the package needless, however it was installed.
wanted=(g++:g++ cmake:cmake ninja-build:ninja ccache:ccache
  libeigen3-dev libtbb-dev nlohmann-json3-dev rapidjson-dev catch2 libfmt-dev libcli11-dev "$@")

installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
missing=()
for entry in "${wanted[@]}"; do
  if [[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null; then continue; fi
  grep -qxF "installed ${entry%:*}" <<<"$installed" || missing+=("${entry%:*}")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi
echo "Installing ${missing[*]}" >&2
# One broken source fails the update, though the others may have all that is needed.
"${as_root[@]}" apt-get -qq update >&2 </dev/null || true
"${as_root[@]}" apt-get -qq install --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
