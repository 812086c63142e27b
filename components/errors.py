"""Errors whose message is meant for the user: it names the cause and the fix."""


class EverlensError(Exception):
    """Something went wrong that the message explains. A run ends as `failed`.

    Example: `except everlens.EverlensError as error: print(error)`.
    """


class InvalidError(EverlensError):
    """The command or the configuration cannot work as given. A run ends as `invalid`.

    Example: `everlens.Project(train={"epochs": "many"})` raises it.
    """
