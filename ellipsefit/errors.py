"""Public exception types."""


class EllipseFitError(ValueError):
    """An error in the user's input. The message names the input and the cause.

    A message writes a Python parameter as `name=`, backticks included. The CLI replaces that with its option.

    Examples
    --------
    >>> ef.read_image("missing.png")
    Traceback (most recent call last):
    ellipsefit.errors.EllipseFitError: missing.png: no such file or directory
    """


class TrainingCancelled(EllipseFitError):
    """The `cancelled` callback of `ellipsefit.train` returned True.

    Examples
    --------
    >>> ef.train([(np.zeros((64, 64)), [30, 30, 9, 6, 0])], quiet=True, cancelled=lambda: True)
    Traceback (most recent call last):
    ellipsefit.errors.TrainingCancelled: training was cancelled at step 1
    """
