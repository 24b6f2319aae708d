"""The error that users can act on."""


class InputError(ValueError):
    """Bad data or settings. The message names the file, the cause and the way out."""
