"""The state of a run, for its progress bar and its closing summary."""

from collections import Counter
from dataclasses import dataclass, field

DOUBTFUL_BELOW = 0.5  # a confidence


@dataclass
class RunSummary:
    """Images inside shards count one by one."""

    waiting_for: str | None = None  # What the run is doing before its first task.
    fraction: float | None = None  # The share of the work that is done, once the listing has ended.
    done: int = 0
    failed: int = 0
    failed_before: int = 0  # Images of finished shards, whose failures an earlier run recorded.
    unrecorded: int = 0  # Images that are finished, in shards that are not.
    already_done: int = 0
    older: int = 0  # How many of those an older revision of the method made.
    moved: int = 0  # Files that took over the results of another path.
    not_images: int = 0
    own_outputs: int = 0
    collided: int = 0  # Inputs whose outputs could not get the usual name.
    without_boxes: int = 0  # Images that the COCO file does not list, and that are skipped.
    unused_boxes: int = 0  # Images that it lists, and that are not among the inputs.
    cutouts: int = 0  # Those saved by a method that `precise` can improve on.
    doubtful: int = 0  # How many of those have a low confidence.
    seconds: float = 0.0  # Since the first task.
    method: str = ""
    backends: set[str] = field(default_factory=set)
    stage_seconds: Counter[str] = field(default_factory=Counter)
