#!/usr/bin/env bash
# Usage: bare_root.sh make ROOT [FILE...]
#        bare_root.sh run ROOT [NAME=VALUE...] COMMAND...
# `make` fills the folder ROOT with a shell, the basic tools and the C and C++ runtimes, and with nothing else that this
# machine has. Each FILE, a program or a library, is added at its own path, with the libraries that it needs.
# `run` runs a command there, in /tmp, with an empty environment. Its mounts and processes end with it.
set -euo pipefail

tools=(sh bash env cat cp mv rm ln ls mkdir mktemp chmod dirname basename realpath readlink head tail sort tr cut wc
  sleep timeout uname grep sed find tar gzip)
runtimes=(libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libgcc_s.so.1 libstdc++.so.6)
PATH=/usr/bin:/bin:/usr/sbin:/sbin

make_root() {
  local root=$1 files=("${@:2}") name folder
  mkdir -p "$root"/{dev,etc,proc,root,tmp}
  for folder in bin lib lib64; do
    mkdir -p "$root/usr/$folder"
    ln -sfn "usr/$folder" "$root/$folder"
  done
  echo 'root:x:0:0::/root:/bin/bash' >"$root/etc/passwd"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"

  for name in "${tools[@]}"; do files+=("$(type -P "$name")"); done
  folder=$(dirname "$(ldd /bin/sh | awk '$1 == "libc.so.6" {print $3}')")
  files+=("${runtimes[@]/#/$folder/}")
  { printf '%s\n' "${files[@]}" && ldd "${files[@]}" | sed -nE 's|^\s(.* => )?(/.*) \(0x.*|\2|p'; } | sort -u |
    while IFS= read -r name; do install -D "$name" "$root/$name"; done
}

run_in_root() {
  # shellcheck disable=SC2016
  exec unshare --map-root-user --mount --pid --kill-child bash -ec '
    mount --rbind /dev "$1/dev"
    mount -t proc proc "$1/proc"
    exec chroot "$1" /usr/bin/env --ignore-environment --chdir=/tmp PATH=/usr/bin HOME=/root "${@:2}"' - "$@"
}

if [[ $# -ge 2 && $1 == make ]]; then
  make_root "${@:2}"
elif [[ $# -ge 3 && $1 == run ]]; then
  run_in_root "${@:2}"
else
  sed -n '2,3s/^# //p' "${BASH_SOURCE[0]}" >&2
  exit 2
fi
