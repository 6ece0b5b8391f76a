"""What the checks and the plugin share, with nothing costly to import."""

from .._errors import Error

UPDATE_VARIABLE = "VKCUDA_UPDATE_GOLDEN"
"""Set in the environment, this makes `assert_close` rewrite golden files."""
UPDATES_VARIABLE = "_VKCUDA_GOLDEN_UPDATES"
"""The folder in which the processes of one pytest run note the golden files that they have updated."""


class CheckError(Error, AssertionError):
    """A result is wrong, a guard band was written, an element was never written, or a test left a handle behind."""
