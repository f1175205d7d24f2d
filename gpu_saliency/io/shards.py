"""WebDataset shards: tar files in which the members that share a key form a sample."""

import bz2
import gzip
import io
import itertools
import lzma
import pickle
import posixpath
import re
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, NamedTuple, Self

from gpu_saliency.io.images import ImageError
from gpu_saliency.io.temporary_index import open_index, pack, unpack

EXTENSION = re.compile(r"(?<=[^/])\.(tar(\.(gz|bz2|xz))?|tgz)\Z", re.IGNORECASE)
NO_SUCH_MEMBER = "the shard has no such image"

_BLOCK = tarfile.BLOCKSIZE
_END_MARKER_BYTES = 2 * _BLOCK
# Tar pads an archive with zeros to whole records, whose size is set by `tar -b` in blocks.
_USUAL_RECORDS = [blocks * _BLOCK for blocks in (100, 126, 200, *(2**n for n in range(14)))]
_LARGEST_RECORD = max(_USUAL_RECORDS)
_LARGEST_ODD_RECORD = 128 * _BLOCK  # Any record size up to this may explain an archive's padding.
# A member that ends in this many zero bytes may have been zeroed. A zero int64 is shorter.
_MEMBER_TAIL_BYTES = 16
_COPY_BYTES = 1 << 20
_MOST_LINKS = 16


class ShardError(ValueError):
    """A shard cannot be read to its end."""


class CutShardError(ShardError):
    """A shard is truncated, but the members before that point can be trusted."""


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    special: bytes | None  # The pickled header of a link, a device or a sparse file.


def safe_name(name: str) -> str:
    """Return a member's name without a leading slash or "..", which could escape a folder."""
    return "/".join(part for part in name.split("/") if part not in ("", ".."))


def sample_key(name: str) -> str:
    """Return a member's WebDataset key: its path up to the first dot of the file's name.

    Examples
    --------
    >>> sample_key("/set.1/007.depth.png")
    'set.1/007'
    """
    folder, slash, file = safe_name(name).rpartition("/")
    return folder + slash + file[:1] + file[1:].partition(".")[0]


class _StrictHeader(tarfile.TarInfo):
    """Raises at a missing or damaged header, which tarfile would take for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError) as error:
            raise tarfile.ReadError(error) from error


class Shard:
    """A shard whose headers have all been checked, and indexed on disk.

    Indexing first finds damage before any work is done, and groups a sample's members even if they
    are not adjacent. A compressed shard is decompressed to a temporary file in ``scratch``.
    """

    def __init__(self, file: IO[bytes], scratch: str = "") -> None:
        self.cut: CutShardError | None = None
        with ExitStack() as self._cleanup:
            self._index = self._cleanup.enter_context(open_index())
            self._file = self._uncompressed(file, scratch)
            self.size = self._file.seek(0, io.SEEK_END)
            self._index.execute("CREATE TABLE members (key, safe, name, offset, size, special)")
            self._index.executemany("INSERT INTO members VALUES (?, ?, ?, ?, ?, ?)", self._rows())
            self._cleanup = self._cleanup.pop_all()

    def samples(self) -> Iterator[tuple[str, list[Member]]]:
        """Yield each key with its members. A repeated member name starts a new sample, "KEY~2"."""
        rows = self._index.execute(
            "SELECT min(offset) OVER (PARTITION BY key, repeat) AS start, key, repeat, name, "
            "offset, size, special FROM (SELECT *, row_number() OVER (PARTITION BY safe ORDER BY "
            "offset) AS repeat FROM members) ORDER BY start, offset"
        )
        for (_, packed, repeat), group in itertools.groupby(rows, lambda row: row[:3]):
            key = unpack(packed)
            while repeat > 1 and self._first("key", key):
                key += f"~{repeat}"
            yield key, [Member(unpack(name), *rest) for _, _, _, name, *rest in group]

    def sample(self, key: str, repeat: int = 1) -> list[Member]:
        """Return the members of one sample. `repeat` is 2 for the one that is called "KEY~2"."""
        seen, members = Counter[str](), []
        for member in self._matching("key", key):
            seen[name := safe_name(member.name)] += 1
            members += [member] * (seen[name] == repeat)
        return members

    def find(self, name: str) -> Member | None:
        """Find a member by its stored name, or else by its `safe_name`."""
        return (
            self._first("name", name)
            or self._first("safe", name)
            or self._first("safe", f"./{name}")
        )

    def read(self, member: Member) -> bytes:
        """Return a member's bytes, or those that it links to, or raise an `ImageError`."""
        for _ in range(_MOST_LINKS):
            if member.offset + member.size > self.size and not member.special:
                raise ImageError("the shard is truncated inside this member")
            if not member.special:
                self._file.seek(member.offset)
                return self._file.read(member.size)
            header: tarfile.TarInfo = pickle.loads(member.special)
            if header.issparse() and (content := self._archive.extractfile(header)):
                return content.read()
            if not (header.islnk() or header.issym()):
                raise ImageError("not a regular file")
            start = posixpath.dirname(header.name) if header.issym() else ""
            target = self.find(
                safe_name(posixpath.normpath(posixpath.join(start, header.linkname)))
            )
            if target is None:
                break
            member = target
        raise ImageError(f"a link to {header.linkname}, which is no file in the shard")

    def close(self) -> None:
        self._cleanup.close()

    def _first(self, column: str, value: str) -> Member | None:
        return next(self._matching(column, value), None)

    def _matching(self, column: str, value: str) -> Iterator[Member]:
        self._index.execute(f"CREATE INDEX IF NOT EXISTS by_{column} ON members ({column})")
        query = f"SELECT name, offset, size, special FROM members WHERE {column} = ? ORDER BY rowid"
        for name, *rest in self._index.execute(query, (pack(value),)):
            yield Member(unpack(name), *rest)

    def _uncompressed(self, file: IO[bytes], scratch: str) -> IO[bytes]:
        head = file.read(16)
        file.seek(0)
        if head.startswith(b"\x1f\x8b"):
            blocks = iter(partial(gzip.GzipFile(fileobj=file, mode="rb").read1, _COPY_BYTES), b"")
        elif head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
            blocks = _decompressed(file, bz2.BZ2Decompressor)
        elif head.startswith(b"\xfd7zXZ\0"):
            blocks = _decompressed(file, lzma.LZMADecompressor)
        else:
            return file
        plain = self._cleanup.enter_context(tempfile.TemporaryFile(dir=scratch or None))  # noqa: SIM115
        plain.writelines(_with_shard_errors(blocks))
        return plain

    def _rows(self) -> Iterator[tuple[object, ...]]:
        for header in self._headers():
            if not header.isdir() and (safe := safe_name(header.name)):
                plain = header.isreg() and not header.issparse()
                special = None if plain else pickle.dumps(header)
                names = map(pack, (sample_key(safe), safe, header.name))
                yield *names, header.offset_data, header.size, special

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        """Yield the headers of every archive in the file, since `cat` may have joined several."""
        start = 0
        while True:
            position, last = self._file.seek(start), None
            try:
                self._archive = tarfile.TarFile(fileobj=self._file, tarinfo=_StrictHeader)
                while header := self._archive.next():
                    self._archive.members.clear()  # type: ignore[attr-defined]
                    if header.size < 0:
                        raise tarfile.ReadError("a negative size")
                    position, last = self._archive.offset, header
                    yield header
            except tarfile.ReadError as error:
                if position == 0:
                    raise ShardError("cannot read the shard: not a tar file") from error
                if position + _BLOCK <= self.size:
                    raise _damaged(f"{error} at byte {position:,}") from error
                self.cut = CutShardError(f"the shard is truncated at byte {self.size:,}")
                return
            start = self._end_of_padding(start, position, last)
            if start == self.size:
                return

    def _end_of_padding(self, start: int, members_end: int, last: tarfile.TarInfo | None) -> int:
        """Return where the zeros after an archive's last member end, or raise if they are damage.

        Zeros are also tar's end marker and padding, so a zeroed stretch looks like an early end. It
        shows if it is too long for padding, or starts inside a member and is longer than usual.
        """
        self._file.seek(members_end)
        following = self._file.read(_END_MARKER_BYTES + _LARGEST_RECORD)
        zeros = len(following) - len(following.lstrip(b"\0"))
        if members_end + zeros < self.size:
            zeros -= zeros % _BLOCK  # The next archive starts at a block.
        end = members_end + zeros
        default, longest = _padding_limits(end - start)
        padding = zeros - _END_MARKER_BYTES
        if (
            (padding < 0 and end < self.size)
            or padding >= longest
            or (padding > default and (last is None or self._ends_in_zeros(last)))
        ):
            raise _damaged(
                f"zeros from byte {members_end:,}, as a broken download leaves them. If they are "
                "padding from tar's -b option, pack the shard again without it"
            )
        return end

    def _ends_in_zeros(self, member: tarfile.TarInfo) -> bool:
        count = 0 if member.issparse() else min(member.size, _MEMBER_TAIL_BYTES)
        if count:
            self._file.seek(member.offset_data + member.size - count)
        return count > 0 and not any(self._file.read(count))


def _padding_limits(length: int) -> tuple[int, int]:
    """Return the most padding in an archive of this length: by default, and with `tar -b`."""
    if length % tarfile.RECORDSIZE:  # It is unpadded, or has records of a size that was chosen.
        default, records = 0, [*range(_BLOCK, _LARGEST_ODD_RECORD + 1, _BLOCK), *_USUAL_RECORDS]
    else:  # `tar --concatenate` pads an already padded archive.
        default, records = 2 * tarfile.RECORDSIZE, _USUAL_RECORDS
    return default, max(default, _BLOCK, *(size for size in records if length % size == 0))


def _decompressed(
    file: IO[bytes], new_decompressor: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
) -> Iterator[bytes]:
    """Decompress each stream in a file, and skip the zeros that bsdtar pads a stream with.

    BZ2File and LZMAFile cannot be used: they silently drop a later stream whose start is damaged.
    """
    compressed = b""
    while compressed or (compressed := file.read(_COPY_BYTES)):
        if not (compressed := compressed.lstrip(b"\0")):
            continue
        decompressor = new_decompressor()
        yield decompressor.decompress(compressed, _COPY_BYTES)
        while not decompressor.eof:
            more = file.read(_COPY_BYTES) if decompressor.needs_input else b""
            if decompressor.needs_input and not more:
                raise EOFError("it ends before its end-of-stream marker")
            yield decompressor.decompress(more, _COPY_BYTES)
        compressed = decompressor.unused_data


def _with_shard_errors(blocks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from blocks
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        # The checksum is at the end, so even what precedes a truncation cannot be trusted.
        raise _damaged(error) from error


def _damaged(cause: object) -> ShardError:
    return ShardError(f"the shard is truncated or damaged ({cause})")
