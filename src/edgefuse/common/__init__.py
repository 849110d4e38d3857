"""What every package may use: errors, the cache folder, the usable cores, and writing a file whole."""
