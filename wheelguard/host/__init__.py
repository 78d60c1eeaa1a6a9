"""What wheelguard needs from the machine that it runs on: paths, disks, processes and caches."""
