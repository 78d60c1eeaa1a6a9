"""Read and write text: TOML, Python source, licence expressions, sentences and escapes."""
