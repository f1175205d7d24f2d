"""What a dataset run says when it has ended."""

from gpu_saliency.batch.summary import DOUBTFUL_BELOW, RunSummary
from gpu_saliency.cli.progress import count, duration
from gpu_saliency.io.urls import redact

_DOUBTFUL_SHARE = 0.2  # More doubtful cutouts than this are worth a word.


def describe(summary: RunSummary, out: str) -> list[str]:
    failed = summary.failed + summary.failed_before
    counts = [
        (failed, f"{failed:,} failed"),
        (summary.already_done, f"{summary.already_done:,} already done"),
        (summary.not_images, f"{count(summary.not_images, 'non-image file')} skipped"),
        (summary.own_outputs, f"{count(summary.own_outputs, 'earlier output')} skipped"),
    ]
    parts = [f"{count(summary.done, 'image')} done", *(text for number, text in counts if number)]
    lines = [f"{', '.join(parts)}. Results are in {redact(out)}"]
    if summary.failed_before:
        lines.append(
            f"{count(summary.failed_before, 'image')} failed in an earlier run, in shards that "
            "have not changed since, so those were not read again."
        )
    if summary.older:
        lines.append(
            f"Kept the results of {count(summary.older, 'image')} from an older revision of "
            f"{summary.method}. --overwrite renews them."
        )
    if summary.without_boxes:
        skipped = count(summary.without_boxes, "image")
        lines.append(f"Skipped {skipped} that the COCO file does not list.")
    if summary.unused_boxes:
        unused = count(summary.unused_boxes, "image")
        lines.append(f"The COCO file also lists {unused} that this run did not find.")
    if summary.doubtful > _DOUBTFUL_SHARE * summary.cutouts:
        lines.append(
            f"{summary.doubtful:,} of {count(summary.cutouts, 'cutout')} may be wrong, with a "
            f"confidence under {DOUBTFUL_BELOW}. gpu-saliency review shows them, and --method "
            "precise makes better ones."
        )
    if summary.moved:
        lines.append(f"Recorded the new place of {count(summary.moved, 'moved file')}.")
    if summary.collided:
        lines.append(
            f"The outputs of {count(summary.collided, 'input')} keep the input's extension, as in "
            "1.jpg.png, because another input has the shorter name."
        )
    if summary.done and summary.seconds:
        stages = summary.stage_seconds.most_common()
        total = summary.stage_seconds.total()
        shares = ", ".join(f"{stage} {seconds / total:.0%}" for stage, seconds in stages)
        lines += [
            f"Backend: {', '.join(sorted(summary.backends))}. Method: {summary.method}. "
            f"{summary.done / summary.seconds:,.1f} images/s for {duration(summary.seconds)}.",
            f"Slowest stage: {stages[0][0]} ({shares}).",
        ]
    return lines
