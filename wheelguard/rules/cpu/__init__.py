"""Code that needs more than the processor has."""
