"""Read PE and Mach-O files with LIEF. LIEF is native code, so only a worker process imports it."""
