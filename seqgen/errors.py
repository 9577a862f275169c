"""The exception for invalid input."""


class UserError(Exception):
    """The message names the parameter or file, the cause and the remedy. Commands print it without a traceback."""
