"""The errors that are particular to this package."""


class BackendError(RuntimeError):
    """A backend cannot run here. The message gives the cause and the cure.

    Examples
    --------
    >>> try:
    ...     gs.saliency(data.chelsea(), backend="cuda:99")
    ... except gs.BackendError:
    ...     print("no such GPU")
    no such GPU
    """


class ConvergenceError(RuntimeError):
    """The solver did not reach its tolerance, so there is no answer to return.

    Examples
    --------
    >>> try:
    ...     gs.saliency(data.chelsea(), gs.Fusion(solver_iterations=1))
    ... except gs.ConvergenceError:
    ...     print("not converged")
    not converged
    """


class MethodError(ValueError):
    """A function that serves as a method raised, or returned no usable map.

    Examples
    --------
    >>> try:
    ...     gs.detect(data.chelsea(), len)
    ... except gs.MethodError as error:
    ...     print(error)
    builtins:len returned no map: a map has shape (H, W), not ().
    """


class ModelError(RuntimeError):
    """A network's weights cannot be fetched or read. The message gives the cause and the cure.

    Examples
    --------
    >>> try:
    ...     gs.Semantic(model=".").spec()
    ... except gs.ModelError:
    ...     print("this folder holds no model")
    this folder holds no model
    """
