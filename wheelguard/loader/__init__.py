"""What the dynamic loader did in one process: which files it loaded, and what it bound."""
