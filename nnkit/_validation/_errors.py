"""The error for an argument of the wrong type."""


class WrongTypeError(TypeError, ValueError):
    """A `ValueError` too, since programs written for scikit-learn catch bad arguments as that."""
