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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import IO, NamedTuple, Self

from gpu_saliency.io.images import ImageError, is_image_name
from gpu_saliency.io.temporary_index import open_index, pack, unpack

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file, mode="rb"),
    rb"BZh[1-9]1AY&SY": bz2.BZ2File,
    rb"\xfd7zXZ\x00": lzma.LZMAFile,
}
_BLOCK = tarfile.BLOCKSIZE
_LARGEST_RECORD = _COPY_BYTES = 1 << 20
_MOST_LINKS = 16


class ShardError(ValueError):
    """A shard cannot be read to its end."""


class CutShardError(ShardError):
    """A shard ends early, and what lies before the cut is sound."""


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    special: bytes | None  # The pickled header of a link, a device or a sparse file.


def safe_name(name: str) -> str:
    """Return a member's name without what could lead out of a folder."""
    return "/".join(part for part in name.split("/") if part not in ("", ".."))


def sample_key(name: str) -> str:
    """A key ends at the first dot of the file's name.

    Examples
    --------
    >>> sample_key("/set.1/007.depth.png")
    'set.1/007'
    """
    folder, slash, file = safe_name(name).rpartition("/")
    return folder + slash + file[:1] + file[1:].partition(".")[0]


class _StrictHeader(tarfile.TarInfo):
    """Left to itself, tarfile takes a missing or damaged header for the end of the archive."""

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

    That finds damage before any work is done, and brings together a sample's scattered members. A
    compressed shard is first written out plain, to a nameless file in ``scratch``.
    """

    def __init__(self, file: IO[bytes], scratch: str = "") -> None:
        self.cut: CutShardError | None = None
        with ExitStack() as self._cleanup:
            self._index = self._cleanup.enter_context(open_index())
            self._file = self._plain(file, scratch)
            self.size = self._file.seek(0, io.SEEK_END)
            self._index.execute("CREATE TABLE members (key, safe, name, offset, size, special)")
            self._index.executemany("INSERT INTO members VALUES (?, ?, ?, ?, ?, ?)", self._rows())
            self._cleanup = self._cleanup.pop_all()

    def samples(self) -> Iterator[tuple[str, list[Member]]]:
        """Yield each key with its members. A name that comes again starts a sample "KEY~2"."""
        rows = self._index.execute(
            "SELECT min(offset) OVER (PARTITION BY key, turn) AS start, key, turn, name, offset, "
            "size, special FROM (SELECT *, row_number() OVER (PARTITION BY safe ORDER BY offset) "
            "AS turn FROM members) ORDER BY start, offset"
        )
        for (_, packed, turn), group in itertools.groupby(rows, lambda row: row[:3]):
            key = unpack(packed)
            while turn > 1 and self._first("key", key):
                key += f"~{turn}"
            yield key, [Member(unpack(name), *rest) for _, _, _, name, *rest in group]

    def find(self, name: str) -> Member | None:
        return self._first("safe", name) or self._first("safe", f"./{name}")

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
        self._index.execute(f"CREATE INDEX IF NOT EXISTS by_{column} ON members ({column})")
        query = f"SELECT name, offset, size, special FROM members WHERE {column} = ?"
        row = self._index.execute(query, (pack(value),)).fetchone()
        return Member(unpack(row[0]), *row[1:]) if row else None

    def _plain(self, file: IO[bytes], scratch: str) -> IO[bytes]:
        head = file.read(16)
        file.seek(0)
        opener = next((o for magic, o in _DECOMPRESSORS.items() if re.match(magic, head)), None)
        if opener is None:
            return file
        plain = self._cleanup.enter_context(tempfile.TemporaryFile(dir=scratch or None))  # noqa: SIM115
        plain.writelines(self._decompressed(opener(file)))
        if file.read(1):  # Two of the decompressors pass over a later stream that starts badly.
            raise _damaged("other bytes follow its compressed data")
        return plain

    def _decompressed(self, stream: io.BufferedIOBase) -> Iterator[bytes]:
        try:
            with stream:
                yield from iter(lambda: stream.read1(_COPY_BYTES), b"")
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            # The checksum is at the end, so nothing vouches for what came before even a cut.
            raise _damaged(error) from error

    def _rows(self) -> Iterator[tuple[object, ...]]:
        for header in self._headers():
            if not header.isdir() and (safe := safe_name(header.name)):
                plain = header.isreg() and not header.issparse()
                special = None if plain else pickle.dumps(header)
                names = map(pack, (sample_key(safe), safe, header.name))
                yield *names, header.offset_data, header.size, special

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        """Go through every archive in the file, for `cat` may have joined several."""
        start = 0
        while True:
            position = self._file.seek(start)
            try:
                self._archive = tarfile.TarFile(fileobj=self._file, tarinfo=_StrictHeader)
                while header := self._archive.next():
                    self._archive.members.clear()  # type: ignore[attr-defined]
                    if header.size < 0:
                        raise tarfile.ReadError("a negative size")
                    position = self._archive.offset
                    yield header
            except tarfile.ReadError as error:
                if position == 0:
                    raise ShardError("cannot read the shard: not a tar file") from error
                if position + _BLOCK <= self.size:
                    raise _damaged(f"{error} at byte {position:,}") from error
                self.cut = CutShardError(f"the shard is truncated at byte {self.size:,}")
                return
            start = self._end_of_archive(start, position)
            if start == self.size:
                return

    def _end_of_archive(self, start: int, zeros: int) -> int:
        """Return where the closing zeros end. Any more than tar writes have replaced members."""
        self._file.seek(zeros)
        following = self._file.read(2 * _LARGEST_RECORD)
        count = len(following) - len(following.lstrip(b"\0"))
        if zeros + count < self.size:
            count -= count % _BLOCK
        length = zeros + count - start
        # Two blocks, then up to a whole record: 10,240 bytes, or a power of two if one was chosen.
        is_standard = length % tarfile.RECORDSIZE == 0
        record = tarfile.RECORDSIZE if is_standard else min(length & -length, _LARGEST_RECORD)
        too_few = count < 2 * _BLOCK and zeros + count < self.size
        if too_few or count >= 2 * _BLOCK + max(record, _BLOCK):
            raise _damaged(f"zeros from byte {zeros:,}, as a broken download leaves them")
        return zeros + count


def _damaged(cause: object) -> ShardError:
    return ShardError(f"the shard is truncated or damaged ({cause})")


def read_shard(file: IO[bytes]) -> Iterator[tuple[str, bytes | ImageError | None]]:
    """Yield each file's name with its bytes, or why there are none, or None if it is no image."""
    with closing(Shard(file)) as shard:
        for _, members in shard.samples():
            for member in members:
                try:
                    yield member.name, shard.read(member) if is_image_name(member.name) else None
                except ImageError as error:
                    yield member.name, error
        if shard.cut:
            raise shard.cut
