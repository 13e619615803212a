#!/usr/bin/env bash
# Usage: tools/mpirun.sh -n P COMMAND...
# Open MPI's mpirun, set up for more processes than cores on one machine, with all traffic on loopback.
exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader \
  --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "$@"
