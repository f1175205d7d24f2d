"""What every method has in common."""

import dataclasses
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar, cast

from gpu_saliency.backends.background import Background
from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.checks import checked_flag, checked_number
from gpu_saliency.core.instances import Mask, Patch
from gpu_saliency.methods.regions import Regions

T = TypeVar("T")


@dataclass(frozen=True)
class Estimate:
    """A saliency value for each region of a batch: each colour bin, superpixel or pixel."""

    regions: Regions
    values: Array  # float32 in [0, 1]
    stages: dict[str, Array] = field(default_factory=dict)  # for `explain`, shaped as `values`
    confidence: Array | None = None  # (N, 1, 1) float32 in [0, 1], by the method's own measure
    separation: Array | None = None  # (N, 1, 1) float32: how well `ensemble`'s cues split the image
    background: Background | None = None
    # For a method with objects of its own. It splits an image's mask, given the image's index.
    divide: Callable[[int, Mask], Iterable[Patch]] | None = None
    source: "Estimate | None" = None  # one that this started from, whose steps `explain` shows too
    attention: Array | None = None  # (N, 3, K) float32: x, y and a network's attention at K points

    def with_plain_background(self) -> "Estimate":
        """Let a plain, smooth or transparent background decide the map, where there is one."""
        regions = self.regions
        background = regions.backend.find_background(regions.batch, regions.windows())
        return dataclasses.replace(self, background=background)

    def paint(self, dtype: str) -> Array:
        """Return flat full-size maps, as "uint8" or "float32"."""
        maps = self.regions.paint(self.values, dtype)
        if self.background is not None:
            self.regions.backend.paint_background(self.regions.batch, self.background, maps)
        return maps


class Spec(NamedTuple):
    """All that decides a method's results. Runs share an output folder only if this is equal."""

    name: str  # "module:name"
    revision: int
    parameters: dict[str, object]  # as JSON holds them
    weights: str | None = None  # what identifies a network's weights


def within(default: T, low: float, high: float) -> T:
    """Declare a numeric parameter with the closed range that it is checked against."""
    return field(default=default, metadata={"range": (low, high)})


def qualified_name(thing: object) -> str:
    """Return "module:name" for a function or a class, and its class's for any other object."""
    named = cast(type, thing if hasattr(thing, "__qualname__") else type(thing))
    # This package's classes keep their identity when their files move.
    module = re.sub(r"^(gpu_saliency)\..*", r"\1", str(named.__module__))
    return f"{module}:{named.__qualname__}"


def as_json(parameters: Mapping[str, object]) -> dict[str, object]:
    return cast(dict[str, object], json.loads(json.dumps(parameters, default=_as_plain_value)))


def _as_plain_value(value: object) -> object:
    """Describe a parameter by its content, in the same way in every process."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"class": qualified_name(value), **parameters_of(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "__qualname__"):
        return qualified_name(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if " at 0x" in repr(value):
        raise TypeError(
            f"A run records its method's parameters, and {value!r} has no lasting description. "
            "Use numbers, text, lists, arrays or dataclasses, or give its class a __repr__."
        )
    return repr(value)


def parameters_of(method: object) -> dict[str, object]:
    """Return the fields that a dataclass is made from, and nothing for any other object."""
    if not dataclasses.is_dataclass(method):
        return {}
    return {f.name: getattr(method, f.name) for f in dataclasses.fields(method) if f.init}


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method's parameters. Each subclass writes its steps once, for every backend."""

    # Increase this whenever the same parameters would give other results.
    revision: ClassVar[int] = 1
    # Set for a method whose network fills all cores or a GPU. It gets fewer threads and processes.
    has_network: ClassVar[bool] = False
    # Set for a method that reads `Batch.hints`. Any other is shown a crop around each box.
    takes_prompts: ClassVar[bool] = False
    # In a user's box, the mask is cut at this saliency. None takes the usual mask.
    box_threshold: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        for declared in dataclasses.fields(self):
            name = declared.name
            if declared.type in (bool, "bool"):
                object.__setattr__(self, name, checked_flag(name, getattr(self, name)))
            elif limits := declared.metadata.get("range"):
                value = getattr(self, name)
                if declared.type in (int, "int"):
                    value = checked_number(name, value, int, *limits)
                else:
                    value = checked_number(name, value, float, *limits)
                object.__setattr__(self, name, value)

    def spec(self) -> Spec:
        return Spec(qualified_name(self), self.revision, as_json(parameters_of(self)))

    def prepare(self) -> None:  # noqa: B027
        """Fetch what the method needs, once before any worker starts, or raise why it cannot."""

    @abstractmethod
    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        """Rate the regions of every image, without waiting for the device."""
