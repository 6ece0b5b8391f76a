"""Writes a program as C: a network or a recording becomes a `Plan`, and that becomes source and a data file."""
