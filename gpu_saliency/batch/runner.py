"""A dataset run, from its arguments to its manifest. Only this process writes the manifest."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing

from gpu_saliency.backends.contract import COMPILING
from gpu_saliency.batch.backlog import Backlog
from gpu_saliency.batch.boxes import RunBoxes
from gpu_saliency.batch.dispatch import Dispatcher, Pool
from gpu_saliency.batch.errors import FATAL_ERRORS, RunStoppedError, TaskLostError
from gpu_saliency.batch.folder import open_folder
from gpu_saliency.batch.history import History
from gpu_saliency.batch.inputs import NOT_IMAGE, OWN_OUTPUT, Inputs
from gpu_saliency.batch.moves import Moves
from gpu_saliency.batch.names import Names
from gpu_saliency.batch.pipeline import images_per_chunk
from gpu_saliency.batch.plan import Planner
from gpu_saliency.batch.pools.cluster import ClusterPool
from gpu_saliency.batch.pools.local import LocalPool
from gpu_saliency.batch.recorder import Recorder
from gpu_saliency.batch.resume import ExistingOutputs
from gpu_saliency.batch.summary import RunSummary
from gpu_saliency.datasets.jobs import SOURCE, RunConfig
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.io import storage
from gpu_saliency.io.coco import CocoBoxes, write_header
from gpu_saliency.io.images import MAX_PIXELS, check_max_size
from gpu_saliency.io.manifest import manifest_files
from gpu_saliency.io.manifest.fields import SettingsFields
from gpu_saliency.io.temporary_index import open_index
from gpu_saliency.results import products

FETCHING = "Finding the model"


def run(
    inputs: Sequence[str],
    out: str,
    settings: Settings | Callable[[SettingsFields | None], Settings],
    *,
    save: Iterable[str] = ("map",),
    crops: Sequence[products.Crop] = (products.Crop(),),
    cutout: products.Cutout = products.PLAIN_CUTOUT,
    boxes: str | None = None,
    backends: Sequence[str] = ("auto",),
    workers: int | None = None,
    cluster: str | None = None,
    shard: tuple[int, int] = (0, 1),
    overwrite: bool = False,
    max_pixels: int = MAX_PIXELS,
    on_update: Callable[[RunSummary], None] = lambda summary: None,
    on_failure: Callable[[str, str], None] = lambda name, error: None,
) -> RunSummary:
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
    kinds = _checked_kinds(set(save), crops)
    if not out:
        raise ValueError("The output folder's path is empty.")
    out = storage.at(storage.absolute(out)).resolve()
    summary = RunSummary()

    def announce(step: str) -> None:
        summary.waiting_for = step
        on_update(summary)

    with ExitStack() as cleanup:
        # Read what earlier runs have recorded, and settle this run's settings.
        index_cleanup = cleanup.enter_context(ExitStack())
        index = index_cleanup.enter_context(open_index())
        if manifests := manifest_files(out):
            announce("Reading the manifest")
        history = History(index, manifests)
        if not isinstance(settings, Settings):
            settings = settings(history.newest_settings)
        settings = dataclasses.replace(settings, boxes=boxes is not None)
        check_max_size(settings.max_size)
        run_boxes = None
        if boxes is not None:
            announce("Reading the boxes")
            run_boxes = RunBoxes(CocoBoxes(index, boxes), settings, summary)
        if settings.method.has_network and not cluster:
            announce(FETCHING)
            settings.method.prepare()
        summary.method = settings.recorded["method"]
        config = RunConfig(settings, out, overwrite, max_pixels)
        outputs = ExistingOutputs(history, config)

        # Start the workers, and meanwhile list the inputs and plan the jobs on a thread.
        announce("Waiting for the cluster" if cluster else "Starting the backend")
        pool: Pool = (
            ClusterPool(cluster, backends[0], settings.method)
            if cluster
            else LocalPool(backends, workers, settings.method)
        )
        cleanup.callback(pool.close)
        names = Names(index, history.names())
        listed = Inputs(index, inputs, config, names)
        moves = Moves(index, history, listed, config)
        planner = Planner(
            listed, history, names, moves, outputs, summary, cutout, on_failure, run_boxes
        )
        jobs = planner.jobs(kinds, *shard)
        start_early = not outputs.are_conflicts_likely()
        backlog = Backlog(jobs, index_cleanup.pop_all(), start_early=start_early)
        cleanup.callback(backlog.close)
        backend = pool.start()
        announce("Listing the inputs")
        backlog.wait_for_start()

        # Nothing has been written so far. Lock the output folder.
        folder = cleanup.enter_context(closing(open_folder(config, shard, outputs.continued)))
        cleanup.callback(pool.close)  # The workers must stop before their staging folder goes.
        config = config._replace(staging=folder.staging)
        if run_boxes:
            write_header(out, run_boxes.coco.header, folder.staging)
        if backend.must_compile and len(backlog):
            announce(COMPILING)
            pool.warm_up()
        summary.waiting_for = None

        # Do the jobs and record them, and then record the finished inputs that have moved.
        files_per_task = images_per_chunk(backend.on_gpu)
        dispatcher = Dispatcher(pool, backlog, config, files_per_task, summary, on_update)
        recorder = Recorder(folder, config, history.newest_time, summary, on_failure)
        try:
            with cleanup.pop_all():  # Closing the folder saves the last lines, which can fail too.
                for reports in dispatcher.reports():
                    recorder.record(reports)
                recorder.record_again(moves.updated_lines())
        except (*FATAL_ERRORS, OSError, TaskLostError, ValueError) as error:
            raise RunStoppedError(error) from error
    summary.not_images += listed.counts[NOT_IMAGE]
    summary.own_outputs = listed.counts[OWN_OUTPUT]
    return summary


def _checked_kinds(kinds: set[str], crops: Sequence[products.Crop]) -> tuple[str, ...]:
    if unknown := kinds.difference(known := (*products.KINDS, SOURCE)):
        raise ValueError(
            f"Cannot save {min(unknown)!r}. Choose from {','.join(known)}, or give none alone."
        )
    return products.sorted_keys(kinds - {"crop"} | {crop.key for crop in crops if "crop" in kinds})
