"""`read_results`: what a dataset run has stored, as results."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpu_saliency.io.manifest import existing_manifest_files
from gpu_saliency.io.manifest.fields import is_empty_shard

if TYPE_CHECKING:
    from gpu_saliency.datasets.stored import StoredResult


def read_results(
    folder: str | os.PathLike[str], where: str | None = None
) -> Iterator["StoredResult"]:
    """Yield the results that a dataset run has stored, without running its method again.

    Memory does not grow with the run. `source`, `objects`, `confidence` and `error` come from the
    manifest. The saved map and mask, and the image, are read only when they are first needed. One
    that is missing or stale then raises a ValueError.

    Parameters
    ----------
    folder : path or URL
        The output folder of ``gpu-saliency run``.
    where : str, optional
        An SQL condition, such as ``"confidence < 0.5 and object_count > 1"``. docs/review.md lists
        its columns.

    Returns
    -------
    iterator of Result
        In the order of `read_manifest`. Each also has ``line``, its line of the manifest. An input
        that failed has its ``error`` set.

    Raises
    ------
    FileNotFoundError
        If the folder has no manifest.
    ValueError
        If the condition is wrong. The message lists the columns.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from gpu_saliency.batch.runner import Settings, run
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.fromarray(data.chelsea()).save(f"{folder}/cat.jpg")
    ...     _ = run([folder], f"{folder}/out", Settings(gs.Fasa()), backends=["numpy"])
    ...     [result.crop(1).shape for result in read_results(f"{folder}/out", "width > height")]
    [(300, 300, 3)]
    """
    # Most programs never read a run, and need not wait for these imports.
    from gpu_saliency.datasets.query import columns_read, open_query
    from gpu_saliency.datasets.reader import RunReader
    from gpu_saliency.datasets.stored import StoredResult

    def results(reader: RunReader) -> Iterator[StoredResult]:
        with open_query(reader.root, where) as query:
            for line in query.lines():
                if not is_empty_shard(line):
                    yield StoredResult(reader, line)

    # The generator would report these two mistakes only at its first result.
    columns_read(where)
    existing_manifest_files(folder)
    return results(RunReader(folder))
