"""Read an image from a tar archive or an OCI layout, with nothing unpacked to disk."""
