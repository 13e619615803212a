"""The launcher: runs a training script on simulated ranks and in one process, and compares the two."""
