"""Writes a scheduled Tile kernel out as XIR."""
