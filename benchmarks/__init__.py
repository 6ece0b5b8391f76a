"""This library, a native floor and its peers, side by side in one run: `python -m benchmarks --help`.

A *case* is one contender doing one job. In Python it is a generator that sets up, and then yields one checked figure
each time that it is asked. Every contender has a process of its own, and the cases of a row take turns.

To add a row, write its case in `cases/` and an entry in `table.py`.
"""
