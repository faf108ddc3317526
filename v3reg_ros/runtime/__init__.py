"""What every layer needs of the process: devices, threads, files, errors and settings."""
