"""Predict which native files an import opens, and with which flags, by reading Python source."""
