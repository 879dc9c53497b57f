"""The errors and the warning that worldfork raises."""


class Error(Exception):
    """The base of every worldfork error."""


class ModelError(Error):
    """The model breaks a rule, such as using an address twice or keeping state outside itself."""


class DataError(Error, ValueError):
    """An observation or a shape cannot be used."""


class NumericalError(Error, ValueError):
    """A distribution has an invalid parameter, or a weight is NaN or +inf."""


class ZeroWeightError(Error):
    """No run of the model is possible under the data."""


class OptionError(Error, ValueError):
    """An option is invalid, or would be ignored."""


class LimitError(Error):
    """A run passed one of its `Limits`."""


class BudgetError(LimitError):
    """A budget cannot cover a `spend`."""


class UnsupportedError(Error):
    """The model, distribution or result lacks something that was asked of it."""


class RecordingError(Error):
    """The model cannot be recorded as a graph."""


class StateError(Error, RuntimeError):
    """A handle was used after it was consumed or closed."""


class UnknownSiteError(Error, KeyError):
    """A result holds no site of that name."""

    def __str__(self) -> str:
        return str(self.args[0])


class Abandoned(BaseException):
    """Unwinds a run that inference has dropped. `except Exception` does not catch it."""


class InferenceWarning(UserWarning):
    """A result is valid but unreliable, or a run is much slower than it could be."""
