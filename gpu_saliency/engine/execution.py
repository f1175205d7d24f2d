"""`execute` runs a method on checked images. Every public call and command goes through it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.objects import Maps, MaskRule
from gpu_saliency.backends.tables import Batch, Status
from gpu_saliency.core import instances
from gpu_saliency.core.arrays import BAD_VALUES, Array, UserArray
from gpu_saliency.core.errors import ConvergenceError, MethodError
from gpu_saliency.core.images import Arrays, Images
from gpu_saliency.core.instances import Instance
from gpu_saliency.core.objects import SalientObject
from gpu_saliency.core.samples import prefixed
from gpu_saliency.engine.chunks import map_chunks
from gpu_saliency.methods import confidence
from gpu_saliency.methods.base import Estimate, Method, qualified_name


@dataclass(frozen=True)
class Want:
    """Which outputs a caller wants. The others are neither computed nor downloaded."""

    maps: str | None = "float32"  # The maps' dtype, or None for no maps.
    objects: bool = False  # Confidences come with the objects.
    stages: bool = False  # The intermediate pictures for `explain`.
    alpha: bool = True  # Multiply each map by its image's alpha channel.


class Findings(NamedTuple):
    """What a method found in one image."""

    map: UserArray = None
    objects: tuple[SalientObject, ...] = ()
    confidence: float = 0.0
    mask_rule: MaskRule = MaskRule()
    # One for each object, unless the objects are the connected components of the map's mask.
    instances: tuple[Instance, ...] | None = None
    attention: NDArray[np.float32] | None = None  # (3, K), as in `Estimate`

    @classmethod
    def of_instances(
        cls,
        saliency_map: UserArray,
        given: Sequence[Instance],
        confidence: float,
        attention: NDArray[np.float32] | None = None,
    ) -> "Findings":
        objects = tuple(instance.found for instance in given)
        confidence = confidence if objects else 0.0
        return cls(saliency_map, objects, confidence, MaskRule(), tuple(given), attention)


@dataclass
class Outputs:
    """Each field has an entry for every image, or is empty if it was not wanted."""

    maps: Arrays = None  # Stacked if the images are, and on the host unless an image is on a GPU.
    errors: dict[int, Exception] = field(default_factory=dict)  # Only the images that failed.
    findings: list[Findings] = field(default_factory=list)  # Their `map` is left empty.
    stages: list[dict[str, NDArray[Any]]] = field(default_factory=list)  # (H, W), on the host

    @property
    def objects(self) -> list[tuple[SalientObject, ...]]:
        return [row.objects for row in self.findings]

    def findings_of(self, index: int) -> Findings:
        return self.findings[index]._replace(map=None if self.maps is None else self.maps[index])

    def raise_first_error(self) -> None:
        if self.errors:
            raise prefixed(self.errors[min(self.errors)], f"Image {min(self.errors)}")


def execute(
    images: Images, method: Method, backend: Backend, want: Want, threads: int | None = None
) -> Outputs:
    """Run a method in chunks that fit. An image that fails does so alone, with its own error."""
    images = images.within_reach(backend.device)
    # Each chunk writes its maps into one host array, which saves a copy and half the memory.
    is_host_batch = want.maps is not None and len(images) > 1 and images.on_host
    room = backend.room_for_maps(images, str(want.maps)) if is_host_batch else None
    images = images.with_room(room)

    def work(span: slice) -> tuple[int, Outputs]:
        # `map_chunks` halves a chunk that runs out of memory, down to a single image.
        run = run_chunk if span.stop - span.start > 1 else _run_alone
        chunk = run(images[span], method, backend, want)
        if room is not None:
            room[span], chunk.maps = chunk.maps, None
        return span.start, chunk

    chunks = map_chunks(work, images, backend, threads, method.has_network)
    outputs = Outputs(room)
    for start, chunk in chunks:
        outputs.errors |= {start + index: error for index, error in chunk.errors.items()}
        outputs.findings += chunk.findings
        outputs.stages += chunk.stages
    if room is None and len(chunks) == 1:
        outputs.maps = chunks[0][1].maps
    elif room is None and want.maps is not None and not (images.is_stack and outputs.errors):
        with backend.working_on(images):
            outputs.maps = images.join([chunk.maps for _, chunk in chunks], backend.xp)
    return outputs


def run_chunk(images: Images, method: Method, backend: Backend, want: Want) -> Outputs:
    """Upload the images, queue all the work on them, and then wait once for the results."""
    with backend.working_on(images):
        batch = backend.load(images)
        batch.planes.update({name: backend.load_planes(p) for name, p in images.planes.items()})
        batch.hints.extend(images.hints)

        estimate = method.estimate(backend, batch)
        regions, maps, tables = estimate.regions, None, []
        stages = _paint_stages(estimate) if want.stages else {}
        if want.maps or want.objects:
            maps = estimate.paint(want.maps or "uint8")
            if batch.alpha is not None and want.alpha:
                backend.apply_alpha(batch, maps)
            tables = _find_objects(backend, batch, estimate, maps) if want.objects else []

        extras = _extras(estimate, maps) if want.objects else {}
        wanted = [batch.status, *stages.values(), *tables, *extras.values()]
        maps = maps if want.maps else None
        maps, (status, *downloaded) = backend.collect(images, batch, maps, wanted)
        extras = {name: downloaded.pop() for name in reversed(extras)}

    outputs = Outputs(maps, batch.errors)
    for index in status.nonzero()[0].tolist():
        outputs.errors[index] = _status_error(status[index], method)
    if want.stages:
        rows = range(len(images))
        painted = dict(zip(stages, downloaded, strict=False))
        outputs.stages = [{name: batch.plane(f, i) for name, f in painted.items()} for i in rows]
    if want.objects:
        unread = iter(downloaded[len(stages) :])
        rated, tables = confidence.rate(estimate, unread), list(unread)
        outputs.findings = [
            Findings(None, objects, rated[index] if objects else 0.0, regions.mask_rule_of(index))
            for index, objects in enumerate(regions.objects(tables))
        ]
        for index, attention in enumerate(extras.get("attention", ())):
            outputs.findings[index] = outputs.findings[index]._replace(attention=attention)
        if estimate.divide is not None:
            for index, found in enumerate(outputs.findings):
                saliency_map = batch.plane(extras["maps"], index)
                patches = estimate.divide(index, instances.marked(saliency_map))
                outputs.findings[index] = Findings.of_instances(
                    None, instances.measure(patches, saliency_map), rated[index], found.attention
                )
    return outputs


def _extras(estimate: Estimate, maps: Array | None) -> dict[str, Array]:
    """Return what else the host needs for the findings of some methods."""
    extras = {"attention": estimate.attention, "maps": maps if estimate.divide else None}
    return {name: array for name, array in extras.items() if array is not None}


def _find_objects(backend: Backend, batch: Batch, estimate: Estimate, flat: Array) -> list[Array]:
    """Return the evidence for the confidence, and then the tables that `Regions.objects` takes."""
    maps = Maps(flat, batch.layout, batch.host_layout)
    components = estimate.regions.find_components(maps)
    measures = backend.measure_masks(batch, estimate.regions.windows(), maps, components)
    evidence = confidence.list_evidence(estimate, measures)
    return [*evidence, *estimate.regions.object_tables(estimate.values, components)]


def _paint_stages(estimate: Estimate) -> dict[str, Array]:
    """Paint the regions' labels, and then each intermediate table, scaled to [0, 1]."""
    regions, painted = estimate.regions, {}
    if estimate.source is not None:
        return _paint_stages(estimate.source) | {"coarse": estimate.source.paint("float32")}
    if (numbers := regions.numbers()) is not None:
        painted[regions.name] = regions.paint(numbers, "float32").astype(np.int32)
    for name, values in estimate.stages.items():
        painted[name] = regions.paint(regions.stretch(values), "float32")
    if estimate.background is not None:
        # The step makes subjects white and the background black, and leaves the rest grey.
        classes = regions.backend.xp.full(regions.batch.pixel_count, 0.5, np.float32)
        regions.backend.paint_background(regions.batch, estimate.background, classes)
        painted["plain background"] = classes
    return painted


def _run_alone(image: Images, method: Method, backend: Backend, want: Want) -> Outputs:
    """Run one image, and make a lack of memory its own error.

    A GPU gets a second attempt, because the failure of the first has emptied PyTorch's cache.
    """
    for _ in range(2 if backend.on_gpu else 1):
        try:
            return run_chunk(image, method, backend, want)
        except MemoryError as error:
            cause = str(error)
    advice = MemoryError(f"out of memory; try a smaller max_size or --max-size ({cause})")
    nothing = [np.zeros((1, 1), want.maps)]
    return Outputs(nothing, {0: advice}, [Findings()] * want.objects, [{}] * want.stages)


def _status_error(status: int, method: Method) -> Exception:
    if int(status) & Status.BAD_VALUES:
        return ValueError(f"{BAD_VALUES}.")
    if int(status) & Status.NOT_FINITE:
        return MethodError(f"{qualified_name(method)}.rate returned NaN or infinity.")
    return ConvergenceError("the solver did not converge. Raise the method's solver_iterations.")
