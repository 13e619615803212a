#!/usr/bin/env bash
# Installs what is missing, brings the optimised build/shardsim up to date, and runs it with these arguments.
# A backend is built only if they ask for it. A failed set-up or build gives exit status 3, so that it is never taken
# for a failed check.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

target=shardsim
[[ ${1:-} != backends ]] || target=shardsim_with_backends
previous=
for argument in "$@"; do
  if [[ "$previous $argument" =~ (^--backend\ |\ --backend=)(mpi|cuda)$ ]]; then target=shardsim_with_${BASH_REMATCH[2]}; fi
  previous=$argument
done

build() {
  "$root/tools/setup.sh" || return
  [[ -x $root/build/shardsim ]] || echo "Building build/shardsim, which takes two to four minutes on two cores" >&2
  # The depend mode spares each miss a run of the preprocessor, though a copy of the checkout cannot use its objects.
  CCACHE_DEPEND=1 "$root/tools/build.sh" build "$target" 2>&1 | tee "$log" |
    sed -unE 's/^(\[[^]]*\]) (Building|Linking) .*[ /]([^ /.]+)[^ /]*$/\1 \2 \3/p' >&2 && return
  cat "$log" >&2
  return 1
}

mkdir -p "$root/build" || exit 3
log=$root/build/run.log
# Under a launcher, all processes come here at once.
{ flock 9 && build </dev/null; } 9>"$root/build/run.lock" || exit 3
exec "$root/build/shardsim" "$@"
