"""WebDataset: a tar in, and a tar out with a sample for each of its samples."""

import functools
import io
import itertools
import json
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, NamedTuple, cast

from gpu_saliency.datasets.base import FetchSource, Source
from gpu_saliency.datasets.jobs import SOURCE, EncodedImage, Job, Outcome, Report, RunConfig
from gpu_saliency.datasets.sample_order import TypedStart
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.datasets.shards import ShardFormat, ShardWriter
from gpu_saliency.datasets.verification import Fetch, StoredError
from gpu_saliency.io import storage
from gpu_saliency.io.encoders import find_mark
from gpu_saliency.io.images import ImageError, image_stem, is_image_name
from gpu_saliency.io.manifest.fields import Line, member_of
from gpu_saliency.io.marks import HEAD_BYTES
from gpu_saliency.io.shards import EXTENSION, Member, Shard, ShardError, safe_name, sample_key
from gpu_saliency.results import products

# The mark is the comment of a global pax header (type "g") at the very start. A mark anywhere else
# does not count, because another program's tar may hold our pictures.
_MARK_PLACE = re.compile(rb".{156}g.{355}\d+ comment=([^\n]*)", re.DOTALL)
# These tell a sample's photo from its other images, such as KEY.depth.png.
_PHOTO_WORDS = re.compile(r"ima?ge?|rgb|colou?r|photo")
_ANNOTATION_WORDS = re.compile(
    r"alpha|anno|depth|disp|edge|flow|gt|label|mask|matte|normal|saliency|seg|thumb|trimap"
)
_PHOTO_EXTENSIONS = ("jpg", "jpeg", "jfif", "webp", "avif", "heic")
_FINDINGS_SUFFIX = ".saliency.json"


class _SampleStart(NamedTuple):
    """The `extra` of each sample's first image."""

    copies: dict[str, bytes]  # The members for --save source, by what follows their key.
    is_sample: bool  # False for a file such as README, which is only copied.


class SampleArchive:
    """Writes a tar's samples one after another. `comment` goes in a header that tools ignore."""

    def __init__(self, file: IO[bytes], comment: str = "") -> None:
        headers = {"comment": comment} if comment else {}
        self._archive = tarfile.TarFile(fileobj=file, mode="w", pax_headers=headers)
        self._names_in_sample: set[str] = set()

    def begin_sample(self, key: str, copies: Mapping[str, bytes]) -> None:
        self._names_in_sample.clear()
        for ending, content in copies.items():
            self._add(f"{key}{ending}", content)

    def add_results(
        self, stems: list[str], pictures: Mapping[str, bytes], findings: dict[str, object]
    ) -> dict[str, str]:
        """Store an image's results under the first free stem, and return the pictures' names."""
        names = {
            kind: self._add(self._free_name(stems, suffix(kind)), content)
            for kind, content in pictures.items()
        }
        self._add(self._free_name(stems, _FINDINGS_SUFFIX), json.dumps(findings).encode())
        return names

    def close(self) -> None:
        if not self._names_in_sample:
            # Python cannot read a tar that has only a global header. Loaders skip this name.
            self._add("__empty__", b"")
        self._archive.close()

    def _free_name(self, stems: list[str], ending: str) -> str:
        """Avoid the names of copied members, such as a ground-truth KEY.mask.png."""
        numbered = (f"{stems[-1]}.{number}" for number in itertools.count(2))
        names = (stem + ending for stem in itertools.chain(stems, numbered))
        return next(name for name in names if name.lower() not in self._names_in_sample)

    def _add(self, name: str, content: bytes) -> str:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        self._archive.addfile(member, io.BytesIO(content))
        # tarfile keeps every header that it has written, so memory would grow with the shard.
        self._archive.members.clear()  # type: ignore[attr-defined]
        self._names_in_sample.add(name.lower())
        return name


class TarWriter(ShardWriter):
    def _begin(self, file: IO[bytes], first: EncodedImage) -> None:
        spool = tempfile.TemporaryFile(dir=self._config.staging or None)  # noqa: SIM115
        self._file = TypedStart(file, self._cleanup.enter_context(spool))
        self._archive = SampleArchive(
            cast(IO[bytes], self._file), str(self._config.mark(self._job))
        )

    def _store(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]:
        stems = [f"{image.key}{_ending(image.member or '')}"]
        if image.extra:
            stems.insert(0, f"{image.key}")  # Only a sample's first image gets the short names.
            if image.extra.is_sample:
                is_whole = outcome.size is not None
                self._file.begin_sample(is_whole=is_whole, has_objects=bool(outcome.objects))
            self._archive.begin_sample(stems[0], image.extra.copies)
            if not image.extra.is_sample:
                return {}
        # After five nulls, Hugging Face's loader would refuse a failed sample's text.
        findings = outcome.findings() | {"member": image.member, "error": outcome.error or ""}
        if image.content is None:
            findings["status"] = "skipped"
        return self._archive.add_results(stems, outcome.pictures, findings)

    def _end(self) -> None:
        self._file.release()
        self._archive.close()


class TarFormat(ShardFormat):
    name = "tar"
    writer = TarWriter
    extension = EXTENSION

    def image_names(self, path: str, settings: Settings) -> Iterator[tuple[str | None, str]]:
        with storage.at(path).open_local() as file, closing(Shard(file)) as shard:
            for _, members in shard.samples():
                yield from (
                    (one.name, one.name) for one in _image_members(members, settings.member)
                )

    def _images(self, file: IO[bytes], report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        job, chosen, has_images = report.job, config.settings.member, False
        with closing(Shard(file, config.staging)) as shard:
            for row, (key, members) in enumerate(shard.samples()):
                images = _image_members(members, chosen)
                has_images = has_images or bool(images)
                if job.input.members is None:
                    taken = images
                elif not (taken := _named_members(members, images, job)):
                    continue
                all_images, images = {*images, *taken}, taken
                is_copied = SOURCE in job.kinds
                if not (chosen or is_copied):
                    report.not_images += len(members) - len(all_images)
                contents = {one: _read(shard, one) for one in members if is_copied}
                copies = _copies(contents, all_images, config)
                start = _SampleStart(copies, bool(images) or _is_sample(members))
                progress, size = members[0].offset / shard.size, sum(map(len, copies.values()))
                blank = EncodedImage(None, None, key, row, progress, start, size)
                if not images and (start.is_sample or copies):
                    yield _lacks(blank, members, chosen) if start.is_sample and chosen else blank
                # Read them one by one: frame.0001.jpg to frame.9999.jpg are all one sample.
                for member in images:
                    content = contents[member] if contents else _read(shard, member)
                    yield blank._replace(content=content, member=member.name)
                    blank = blank._replace(extra=None, extra_bytes=0)
            if shard.cut:
                raise shard.cut
        if job.input.members is not None:
            return  # Each member that is missing fails by its own name.
        if not has_images and job.kinds and job.earlier_failures is not None:
            raise ShardError("it has lost its images, so its earlier output stays")
        if not has_images and chosen:
            raise ShardError(f"no member's name ends in .{chosen}")
        if not has_images and job.input.is_explicit:
            raise ShardError("no member is named like an image. Choose one with --member")

    def find_mark(self, head: bytes) -> str:
        return found[1].decode("latin-1") if (found := _MARK_PLACE.match(head)) else ""

    @contextmanager
    def _open_output(self, file: IO[bytes]) -> Iterator[Fetch]:
        with closing(Shard(file)) as shard:
            yield lambda name, row: shard.read(member) if (member := shard.find(name)) else None

    @contextmanager
    def _open_sources(self, file: IO[bytes], line: Line, is_copy: bool) -> Iterator[FetchSource]:
        with closing(Shard(file)) as shard:
            yield functools.partial(_source, shard, is_copy)

    def _sample_names(self, line: Line, key: str) -> dict[str, int]:
        """Any of a sample's images may match a mask named KEY, but its photo comes first."""
        stem = image_stem(safe_name(member_of(line)))
        is_photo = line["row"] is not None and line["outputs"].get("map") == key + suffix("map")
        return {key: 0} | {stem: 1} | ({key: 2} if is_photo else {})


def _source(shard: Shard, is_copy: bool, line: Line) -> Source:
    name = member_of(line)
    key, ending = line["key"] or sample_key(name), _ending(name)
    if is_copy:
        members = shard.sample(key)
    else:
        repeat = key.removeprefix(sample_key(name)).rpartition("~")[2]
        members = shard.sample(sample_key(name), int(repeat or 1))
    photos = _image_members(members, line["settings"]["member"])[:1]
    is_photo = all(_ending(photo.name) == ending for photo in photos)
    # A sample may be thousands of frames, each of which must not read all the others.
    wanted = (
        m for m in members if is_photo or _ending(m.name) == ending or not is_image_name(m.name)
    )
    read = ((_ending(member.name), _read(shard, member)) for member in wanted)
    contents = {
        other: content
        for other, content in read
        if isinstance(content, bytes) and not (is_copy and _is_result(other, content, line))
    }
    if (image := contents.pop(ending, None)) is None:
        raise StoredError("it is no longer in its shard")
    return Source(image, contents, ending=ending, is_photo=is_photo)


def _is_result(ending: str, content: bytes, line: Line) -> bool:
    return ending.endswith(_FINDINGS_SUFFIX) or find_mark(content[:HEAD_BYTES]) == line["mark"]


def _ending(name: str) -> str:
    """Return what follows the key, such as ".depth.png"."""
    return safe_name(name)[len(sample_key(name)) :]


def suffix(kind: str) -> str:
    return ".saliency.png" if kind == "map" else products.suffix(kind)


def _image_members(members: list[Member], chosen: str | None) -> list[Member]:
    """Return a sample's images with its photo first, or only the one that --member chose."""
    if chosen:
        return [one for one in members if _ending(one.name).lower() == f".{chosen}"][:1]
    images = [member for member in members if is_image_name(member.name)]
    return sorted(images, key=_photo_first) if len(images) > 1 else images


def _copies(
    contents: dict[Member, bytes | ImageError], images: set[Member], config: RunConfig
) -> dict[str, bytes]:
    return {
        _ending(member.name): config.aligned(content) if member in images else content
        for member, content in contents.items()
        if isinstance(content, bytes)
    }


def _named_members(members: list[Member], images: list[Member], job: Job) -> list[Member]:
    """A member that is named is an image, whatever its extension and whatever --member says."""
    return [one for one in dict.fromkeys(images + members) if job.takes(one.name)]


def _photo_first(member: Member) -> tuple[bool, bool, bool, str]:
    """Sort by name alone, so that all samples agree, whatever the order of their members."""
    words, _, extension = (ending := _ending(member.name).lower()).rpartition(".")
    return (
        bool(_ANNOTATION_WORDS.search(words)),
        bool(words) and not _PHOTO_WORDS.search(words),
        extension not in _PHOTO_EXTENSIONS,
        ending,
    )


def _is_sample(members: list[Member]) -> bool:
    """WebDataset's loader skips files such as README and ._1.jpg."""
    name = members[0].name.rpartition("/")[2]
    return len(members) > 1 or ("." in name and not name.startswith("."))


def _lacks(blank: EncodedImage, members: list[Member], chosen: str) -> EncodedImage:
    """Return the failure of a sample that lacks the member that --member chose."""
    others = ", ".join(_ending(member.name)[1:] for member in members)
    error = ImageError(f"the sample has no such member, only {others}")
    return blank._replace(content=error, member=f"{blank.key}.{chosen}")


def _read(shard: Shard, member: Member) -> bytes | ImageError:
    try:
        return shard.read(member)
    except ImageError as error:
        return error
