"""Recognise the libraries inside native files, from the signatures in ``signatures/``."""
