#!/usr/bin/env bash
# Usage: tools/mpirun.sh -n P COMMAND...
# Open MPI's mpirun, set up for more processes than cores on one machine, with their messages in shared memory.
options=(--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader
  --mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1)
# The launcher of Open MPI 5 does not start if it is kept to loopback.
[[ $(mpirun --version) =~ \)\ [1-4]\. ]] && options+=(--mca oob_tcp_if_include lo)
exec mpirun "${options[@]}" "$@"
