"""Each sample teaches one idea and checks its own answer. Run one with `python -m samples.NAME`."""
