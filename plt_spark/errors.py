"""Errors whose message is written for the user."""


class PltError(Exception):
    """Any error that this package raises on purpose."""


class SettingsError(PltError, ValueError):
    """An option or setting that cannot work. The command exits with 2."""


class InputError(PltError, ValueError):
    """Data that cannot be read or used. The command exits with 2."""


class ModelError(PltError, ValueError):
    """A model that is missing, damaged, too new or in the way. The command exits with 2."""


class RunError(PltError, RuntimeError):
    """A run that failed for a reason other than its input. The command exits with 1."""
