"""The commands. Each collects records of processes, and hands them to the analysis."""
