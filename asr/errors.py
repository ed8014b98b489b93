"""The one exception that a user's mistake raises."""


class UserError(Exception):
    """A fault in the input, stated in one line: the file, the cause and the remedy."""
