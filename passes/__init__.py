"""IR-to-IR passes, one to a file."""
