#!/usr/bin/env bash
# Installs what is missing, brings the optimised build/shardsim up to date, and runs it with these arguments.
# A failed set-up or build gives exit status 3, so that it is never taken for a failed check.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

"$root/tools/setup.sh" || exit 3
[[ -x $root/build/shardsim ]] || echo "Building build/shardsim, which takes a few minutes the first time" >&2
if ! log=$("$root/tools/build.sh" build shardsim 2>&1 </dev/null); then
  echo "$log" >&2
  exit 3
fi
exec "$root/build/shardsim" "$@"
