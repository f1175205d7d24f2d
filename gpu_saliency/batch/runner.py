"""A dataset run, from arguments to manifest. Only this process writes its manifest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

from gpu_saliency.backends.contract import COMPILING
from gpu_saliency.batch.backlog import Backlog
from gpu_saliency.batch.cluster import ClusterPool
from gpu_saliency.batch.dispatch import Dispatcher, Pool, Summary
from gpu_saliency.batch.folder import open_folder
from gpu_saliency.batch.inputs import NOT_IMAGE, OWN_OUTPUT
from gpu_saliency.batch.jobs import FATAL_ERRORS, SOURCE, Task, TaskLostError
from gpu_saliency.batch.lines import LineMaker
from gpu_saliency.batch.moves import Moves
from gpu_saliency.batch.plan import Planner, in_order
from gpu_saliency.batch.records import Records
from gpu_saliency.batch.settings import Settings
from gpu_saliency.batch.work import chunk_images
from gpu_saliency.batch.workers import LocalPool
from gpu_saliency.io import manifest, storage
from gpu_saliency.io.images import MAX_PIXELS, check_max_size
from gpu_saliency.io.manifest import SettingsFields
from gpu_saliency.io.scratch import open_index
from gpu_saliency.results import products

__all__ = ["FETCHING", "RunStoppedError", "Settings", "Summary", "run"]

FETCHING = "Finding the model"


class RunStoppedError(RuntimeError):
    """A run could not go on. What it recorded is kept, and a rerun does the rest."""


def run(
    inputs: Sequence[str],
    out: str,
    settings: Settings | Callable[[SettingsFields | None], Settings],
    *,
    save: Iterable[str] = ("map",),
    crops: Sequence[products.Crop] = (products.Crop(),),
    backends: Sequence[str] = ("auto",),
    workers: int | None = None,
    cluster: str | None = None,
    shard: tuple[int, int] = (0, 1),
    overwrite: bool = False,
    max_pixels: int = MAX_PIXELS,
    on_update: Callable[[Summary], None] = lambda summary: None,
    on_failure: Callable[[str, str], None] = lambda name, error: None,
) -> Summary:
    """Do what ``gpu-saliency run`` does, with the same options.

    ``settings`` may be a function of those that the output folder has recorded, if any.
    ``backends`` has an entry for each device. ``on_failure`` gets an input's name and its error.
    Once work has begun, the only error that is raised is `RunStoppedError`.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.fromarray(data.chelsea()).save(f"{folder}/cat.jpg")
    ...     run([folder], f"{folder}/out", Settings(gs.Fasa()), backends=["numpy"]).done
    1
    """
    kinds = _check_kinds(set(save), crops)
    if not out:
        raise ValueError("The output folder's path is empty.")
    out = storage.resolve(storage.absolute(out))
    summary = Summary()

    def wait_for(what: str) -> None:
        summary.waiting_for = what
        on_update(summary)

    with ExitStack() as stack:
        indexing = stack.enter_context(ExitStack())
        index = indexing.enter_context(open_index())
        if files := manifest.manifest_files(out):
            wait_for("Reading the manifest")
        records = Records(index, manifest.parse_lines(files))
        if not isinstance(settings, Settings):
            settings = settings(records.newest and records.settings[records.newest.settings])
        check_max_size(settings.max_size)
        if settings.method.has_network and not cluster:
            wait_for(FETCHING)
            settings.method.prepare()
        summary.method = settings.recorded["method"]
        task = Task([], settings, out, "", overwrite, max_pixels)
        planner = Planner(index, inputs, records, task, kinds)

        wait_for("Waiting for the cluster" if cluster else "Starting the backend")
        pool: Pool = (
            ClusterPool(cluster, backends[0], settings.method)
            if cluster
            else LocalPool(backends, workers, settings.method)
        )
        stack.callback(pool.close)
        backlog = Backlog(planner, indexing.pop_all(), shard, storage.is_url(out))
        stack.callback(backlog.close)
        probe = pool.start()
        wait_for("Listing the inputs")
        backlog.wait()
        folder = stack.enter_context(closing(open_folder(task, shard, planner.akin)))
        stack.callback(pool.close)  # Workers have to stop before their staging folder goes.
        lines = LineMaker(settings, records.newest_time)
        dispatcher = Dispatcher(
            pool, backlog, task._replace(staging=folder.staging), chunk_images(probe.on_gpu),
            folder, lines, summary, on_update, on_failure,
        )  # fmt: skip
        if probe.must_compile and len(backlog):
            wait_for(COMPILING)
            pool.warm_up()
        summary.waiting_for = None
        try:
            with stack.pop_all():  # Closing saves the last lines, which can fail too.
                dispatcher.run()
                dispatcher.append(_moved_lines(planner.moves, out, lines))
        except (*FATAL_ERRORS, OSError, TaskLostError, ValueError) as error:
            raise RunStoppedError(error) from error
    summary.not_images += planner.inputs.counts[NOT_IMAGE]
    summary.own_outputs = planner.inputs.counts[OWN_OUTPUT]
    summary.already_done, summary.older = planner.already_done, planner.older
    summary.moved, summary.collided = planner.moved, planner.collided
    return summary


def _check_kinds(kinds: set[str], crops: Sequence[products.Crop]) -> tuple[str, ...]:
    if unknown := kinds.difference(known := (*products.KINDS, SOURCE)):
        raise ValueError(
            f"Cannot save {min(unknown)!r}. Choose from {','.join(known)}, or give none alone."
        )
    return in_order({*products.keys_of(kinds - {SOURCE}, crops), *(kinds & {SOURCE})})


def _moved_lines(moves: Moves, out: str, lines: LineMaker) -> Iterator[bytes]:
    for line in manifest.iter_manifest(out) if moves.has_new_places else ():
        if found := moves.new_place(manifest.input_file(line)):
            yield lines.moved(line, found)
