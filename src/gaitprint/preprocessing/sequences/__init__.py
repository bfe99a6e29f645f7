"""Conversion of tracks to walks: splitting into passes, rectification and alignment."""
