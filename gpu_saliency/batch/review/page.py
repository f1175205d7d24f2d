"""Fills in page.html. Every text from a dataset is escaped here."""

import base64
import json
import posixpath
import re
import shlex
import string
from dataclasses import dataclass, field
from html import escape
from importlib import resources
from typing import NamedTuple

from gpu_saliency.batch.review.thumbnails import Thumbnail

THRESHOLDS = [step / 100 for step in range(101)]  # where the slider stops

_LONGEST_TEXT = 400  # characters of a name, a caption or a message
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


@dataclass
class Cause:
    title: str
    count: int = 0
    examples: list[tuple[str, str]] = field(default_factory=list)  # names and their messages


class Review(NamedTuple):
    folder: str
    where: str | None
    counts: list[int]  # of the images from each threshold up to the next
    unrated: int  # Results of the first release have no confidence.
    causes: list[Cause]
    thumbnails: list[Thumbnail]


def render(review: Review) -> str:
    shown = sorted(review.thumbnails, key=lambda thumbnail: thumbnail.line["confidence"] or 0)
    names = [thumbnail.line["input"] for thumbnail in shown]
    root = "".join(posixpath.commonprefix(names).partition("::")[0].rpartition("/")[:2])
    methods = sorted({thumbnail.line["settings"]["method"] for thumbnail in shown})
    facts = [
        f"Images: {sum(review.counts) + review.unrated:,}",
        f"Failed: {sum(cause.count for cause in review.causes):,}",
        review.unrated and f"Without a confidence: {review.unrated:,}",
        methods and f"Method: {', '.join(methods)}",
        review.where and f"Where: {review.where}",
    ]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return string.Template(template).substitute(
        folder=_text(review.folder),
        facts="".join(f"<li>{_text(str(fact))}</li>" for fact in facts if fact),
        counts=json.dumps(review.counts),
        keep_command=_command(review, "clean.tar", ">="),
        rest_command=_command(review, "doubtful.txt", "<"),
        causes="".join(map(_cause, review.causes)) or "<p>None.</p>",
        shown=len(shown),
        cards="\n".join(_card(thumbnail, root) for thumbnail in shown),
    )


def _text(text: str) -> str:
    """Shorten in the middle, since both ends of a path matter."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}…{text[-_LONGEST_TEXT // 2 :]}"
    return escape(text)


def _command(review: Review, out: str, comparison: str) -> str:
    """Return an `export` command, whose threshold the page's script fills in."""
    condition = f"confidence {comparison} THRESHOLD"
    if review.where is not None:
        # A comment would take the rest of its line with it.
        condition = f"({review.where}{chr(10) * ('--' in review.where)}) and {condition}"
    # Double quotes also work on Windows.
    is_plain = not _SPECIAL_IN_DOUBLE_QUOTES.search(condition)
    quoted = f'"{condition}"' if is_plain else shlex.quote(condition)
    command = f"gpu-saliency export {shlex.quote(review.folder)} -o {out} --where {quoted}"
    before, _, after = escape(command).rpartition("THRESHOLD")
    return f'{before}<span class="threshold">0.50</span>{after}'


def _cause(cause: Cause) -> str:
    items = [
        f"<li><bdi>{_text(name)}</bdi> <small>{_text(error) * (error != cause.title)}</small></li>"
        for name, error in cause.examples
    ]
    if more := cause.count - len(items):
        items.append(f"<li>and {more:,} more</li>")
    summary = f"<summary><b>{cause.count:,}</b> {_text(cause.title)}</summary>"
    return f"<details>{summary}<ul>{''.join(items)}</ul></details>"


def _card(thumbnail: Thumbnail, root: str) -> str:
    name, confidence = thumbnail.line["input"], thumbnail.line["confidence"]
    # Rounded down, so that no image shows the threshold's value and yet falls below it.
    score = "?" if confidence is None else f"{max(t for t in THRESHOLDS if t <= confidence):.2f}"
    return (
        f'<figure data-confidence="{score}">'
        f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(thumbnail.jpeg).decode()}">'
        f"<figcaption><b>{score}</b> "
        f'<bdi class="name" title="{_text(name)}">{_text(name.removeprefix(root))}</bdi>'
        f'<p class="caption" dir="auto">{_text(thumbnail.caption)}</p>'
        f'<p class="problem">{_text(thumbnail.problem)}</p></figcaption></figure>'
    )
