"""A user's function as a method, and methods named as "module:name"."""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array, to_host
from gpu_saliency.core.errors import MethodError
from gpu_saliency.core.images import Images
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.base import Estimate, Method, Spec, as_json, parameters_of, qualified_name
from gpu_saliency.methods.given import MapKind, as_map, estimate_of

MapFunction = Callable[[NDArray[np.uint8]], object]

_NO_MAP = np.zeros((1, 1, 1), np.float32), MapKind()


@dataclass(frozen=True, kw_only=True)
class Function(Method):
    """Calls a function on each image, one call at a time, because few models are thread-safe."""

    function: MapFunction
    reference: str | None = None  # the "module:name" that it was imported by

    def __reduce__(self) -> tuple[Any, ...]:
        # It is pickled by name, so that each worker loads its own model and none is copied.
        if self.reference:
            return import_method, (self.reference,)
        return functools.partial(Function, function=self.function), ()

    @property
    def name(self) -> str:
        return self.reference or qualified_name(self._unwrapped)

    def spec(self) -> Spec:
        parameters = parameters_of(self._unwrapped)
        if isinstance(self.function, functools.partial):
            parameters |= {str(n): value for n, value in enumerate(self.function.args)}
            parameters |= self.function.keywords
        revision = getattr(self.function, "revision", getattr(self._unwrapped, "revision", 1))
        return Spec(self.name, revision, as_json(parameters))

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        maps = []
        for index in range(len(batch)):
            try:
                maps.append(self._map_of(np.array(to_host(batch.image(index)))))
            except MethodError as error:
                batch.errors[index] = error
                maps.append(_NO_MAP)
        planes, kinds = zip(*maps, strict=True)
        return estimate_of(backend, batch, backend.load_planes(Images([*planes])), kinds)

    @property
    def _unwrapped(self) -> object:
        is_partial = isinstance(self.function, functools.partial)
        return self.function.func if is_partial else self.function  # type: ignore[attr-defined]

    def _map_of(self, image: NDArray[np.uint8]) -> tuple[Array, MapKind]:
        # A bound method or a lambda is a new object each time, but its instance or code is not.
        owner = getattr(self._unwrapped, "__self__", self._unwrapped)
        with process_lock(id(getattr(owner, "__code__", owner))):
            try:
                returned = self.function(image)
            except Exception as error:
                raise MethodError(f"{self.name} raised {type(error).__name__}: {error}") from error
            try:
                plane, kind = as_map(returned)
                return np.array(to_host(plane)), kind  # The function may reuse its buffer.
            except (TypeError, ValueError) as error:
                raise MethodError(f"{self.name} returned no map: {error}") from None


def as_method(thing: object, reference: str | None = None) -> Method | None:
    """Return a `Method` for an instance or subclass of it, or for a function. Otherwise None."""
    if isinstance(thing, type):
        return thing() if issubclass(thing, Method) else None
    if isinstance(thing, Method):
        return thing
    return Function(function=thing, reference=reference) if callable(thing) else None


@functools.cache
def import_method(reference: str) -> Method:
    try:
        found = pkgutil.resolve_name(reference)
    except Exception as error:  # The module's own code may raise anything.
        raise ImportError(
            f"Cannot import the method {reference} ({type(error).__name__}: {error}). Its module "
            "must be installed or on PYTHONPATH, on every machine that works on the run."
        ) from error
    if (method := as_method(found, reference)) is None:
        raise TypeError(f"{reference} must be a function or a method, not {found!r}.")
    return method
