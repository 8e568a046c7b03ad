"""Runtime support for jobs: atomic files, checkpoints, devices, logging and machine details."""
