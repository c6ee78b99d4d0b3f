"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad input or usage. The message names the file, object, field and value, and the fix."""
