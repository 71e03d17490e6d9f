"""The one exception that means "the input is at fault"."""


class InputError(ValueError):
    """Input that cannot be used. The message names the input and the cause, and is meant for the user."""
