"""Writes a GPU schedule out as the code of one lane."""
