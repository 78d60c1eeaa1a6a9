"""The Linux system on which the packages run: this host, an unpacked image, or an archive."""
