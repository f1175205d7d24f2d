"""Writes samples as a new dataset: WebDataset shards, or Parquet with image columns.

Each class chooses a layout from the first samples, and gives it to all the files that it writes.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from gpu_saliency.batch.export.samples import ExportedSample, in_groups
from gpu_saliency.core.extras import require
from gpu_saliency.datasets import parquet, tar
from gpu_saliency.datasets.base import Source, decode_text
from gpu_saliency.datasets.sample_order import SAMPLES_THAT_DECIDE
from gpu_saliency.io.formats import PREFIX_BYTES, ImageError, recognize
from gpu_saliency.io.images import is_image_name
from gpu_saliency.io.manifest.fields import has_outlines
from gpu_saliency.io.parquet import FEATURES_KEY, features_of
from gpu_saliency.io.text import valid_text
from gpu_saliency.results import products

_EMPTY = {".txt": b"", ".caption": b"", ".json": b"null"}
_TEXT_ENDINGS = (".txt", ".caption", ".cls", ".json")


class TarDataset:
    def __init__(self, first: list[ExportedSample]) -> None:
        """This may move one of the first samples to the front."""
        sources = [_without_row(sample.source) for sample in first]
        # Loaders look for the photo under one name, and tell its format from its content.
        endings = Counter(source.ending or _ending_of(source.image) for source in sources)
        [(self._photo_ending, _)] = endings.most_common(1)
        # They also expect the same members in each sample, whether or not it has a caption.
        seen = {ending for source in sources for ending in source.members}
        self._defaults = {ending: empty for ending, empty in _EMPTY.items() if ending in seen}
        # An empty list or a null shows no type, so the fullest sample must come early.
        fullness = [
            (bool(sample.line["objects"]), _filled_fields(source))
            for sample, source in zip(first, sources, strict=True)
        ]
        example = fullness.index(max(fullness))
        if example >= SAMPLES_THAT_DECIDE:
            first.insert(0, first.pop(example))

    def write(self, file: IO[bytes], samples: Iterator[ExportedSample]) -> None:
        archive = tar.SampleArchive(file)
        for sample in samples:
            self._add(archive, sample)
        archive.close()

    def _add(self, archive: tar.SampleArchive, sample: ExportedSample) -> None:
        members = dict(sorted((self._defaults | dict(_without_row(sample.source).members)).items()))
        if self._photo_ending in members:
            members[f".other{self._photo_ending}"] = members.pop(self._photo_ending)
        archive.begin_sample(sample.key, {self._photo_ending: sample.source.image} | members)
        findings = sample.findings() | {"input": valid_text(sample.name)}
        stems = [sample.key, sample.key + self._photo_ending]
        archive.add_results(stems, sample.pictures, findings)


class ParquetDataset:
    """The first samples decide the columns. What a later one has beyond those goes to `others`."""

    def __init__(self, first: list[ExportedSample]) -> None:
        self._arrow = arrow = require("pyarrow", "parquet")
        sources = [sample.source for sample in first]
        picture, text = parquet.picture_type(), arrow.string()
        self._kinds = products.sorted_keys({kind for sample in first for kind in sample.pictures})
        self._has_outlines = any(has_outlines(sample.line) for sample in first)
        schemas = [source.row.schema for source in sources if source.row is not None]
        with self._explaining_mismatches():
            self._copied = arrow.unify_schemas(
                schemas or [arrow.schema([])], promote_options="permissive"
            )
        self._types = {"input": text, "image": picture}
        for ending in sorted({ending for source in sources for ending in source.members}):
            is_image, is_text = is_image_name(f"key{ending}"), ending.endswith(_TEXT_ENDINGS)
            self._types[ending] = picture if is_image else text if is_text else arrow.binary()
        self._types["others"] = arrow.list_(arrow.struct({"name": text, "content": arrow.binary()}))
        fields, features = list(self._copied), features_of(self._copied)
        for own, kind in self._types.items():
            name = parquet.free_name(valid_text(own.lstrip(".")), [one.name for one in fields])
            fields.append(arrow.field(name, kind))
            features |= {name: {"_type": "Image"}} if kind == picture else {}
        features = {field.name: features[field.name] for field in fields if field.name in features}
        metadata = {FEATURES_KEY: json.dumps({"info": {"features": features}})}
        self._schema = arrow.schema(fields, metadata)

    def write(self, file: IO[bytes], samples: Iterator[ExportedSample]) -> None:
        table = parquet.ResultsTable(
            file, self._schema, self._kinds, has_outlines=self._has_outlines
        )
        with closing(table), self._explaining_mismatches():
            for group in in_groups(samples, parquet.GROUP_ROWS, parquet.GROUP_BYTES):
                rows = [table.row(sample.findings(), sample.pictures) for sample in group]
                table.write_group(rows, [self._sources(group)])

    @contextmanager
    def _explaining_mismatches(self) -> Iterator[None]:
        try:
            yield
        except self._arrow.ArrowException as error:
            raise ValueError(
                f"The inputs' columns do not fit one table ({error}). Export them apart, with "
                "--where, or as a .tar."
            ) from error

    def _sources(self, group: list[ExportedSample]) -> Any:
        """Return the columns that precede the results, as a record batch."""
        arrow, rows = self._arrow, [sample.source.row for sample in group]
        copies = [
            arrow.concat_arrays(
                [
                    row.column(field.name).cast(field.type)
                    if row is not None and field.name in row.schema.names
                    else arrow.nulls(1, field.type)
                    for row in rows
                ]
            )
            for field in self._copied
        ]
        own = arrow.RecordBatch.from_pylist(
            list(map(self._cells, group)), arrow.schema(self._types)
        )
        return arrow.RecordBatch.from_arrays([*copies, *own.columns], schema=self._schema)

    def _cells(self, sample: ExportedSample) -> dict[str, object]:
        source = sample.source
        cells: dict[str, object] = {
            "input": valid_text(sample.name),
            "image": {"bytes": source.image},
        }
        others = {tar.suffix(k): v for k, v in sample.pictures.items() if k not in self._kinds}
        if source.row is not None:
            others |= _as_members(source.row.select(_beyond(source.row.schema, self._copied)))
        for ending, content in source.members.items():
            if ending not in self._types:
                others[ending] = content
            elif self._types[ending].num_fields:
                cells[ending] = {"bytes": content}
            elif ending.endswith(_TEXT_ENDINGS):
                cells[ending] = decode_text(content)
            else:
                cells[ending] = content
        named = [{"name": valid_text(name[1:]), "content": one} for name, one in others.items()]
        return cells | {"others": named}


def _filled_fields(source: Source) -> int:
    try:
        fields = json.loads(source.members[".json"])
    except (KeyError, ValueError):
        return 0
    values = fields.values() if isinstance(fields, dict) else [fields]
    return sum(value not in (None, []) for value in values)


def _beyond(schema: Any, known: Any) -> list[str]:
    return [name for name in schema.names if known.get_field_index(name) < 0]


def _ending_of(image: bytes) -> str:
    return f".{recognize(image[:PREFIX_BYTES]).extensions.split()[0]}"


def _without_row(source: Source) -> Source:
    return source if source.row is None else source.with_row_as(_as_members(source.row))


def _as_members(row: Any) -> dict[str, bytes]:
    """Give each file in a row a member of its own, and put the other cells in one JSON object."""
    members, fields = {}, {}
    for name, cell in (row.to_pylist() or [{}])[0].items():
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if isinstance(content, bytes):
            try:
                ending = _ending_of(content)
            except ImageError:
                ending = ".bin"
            members[f".{name.replace('/', '_')}{ending}"] = content
        else:
            fields[name] = cell
    return members | ({".json": json.dumps(fields, default=str).encode()} if fields else {})
