"""Starts a tar with samples from which Hugging Face's loader can tell its members and types."""

import os
from typing import IO, NamedTuple

from gpu_saliency.io.storage.base import BLOCK_BYTES

SAMPLES_THAT_DECIDE = 5  # The loader looks at this many, and refuses them if their members differ.


class _Held(NamedTuple):
    start: int  # in the spool
    is_whole: bool
    has_objects: bool  # An empty list of objects shows no type.


class TypedStart:
    """A file that holds samples back until five are whole and one of those has objects.

    It then writes those five first, and the others in their order. So nothing moves in a shard
    that starts well, or in one that has no such five.
    """

    def __init__(self, file: IO[bytes], spool: IO[bytes]) -> None:
        self._file, self._spool, self._target = file, spool, file
        self._held: list[_Held] = []
        self._first: list[_Held] = []
        self._has_started = False

    def begin_sample(self, *, is_whole: bool, has_objects: bool) -> None:
        if self._has_started:
            return
        has_type = any(sample.has_objects for sample in self._first)
        if has_type and len(self._first) == SAMPLES_THAT_DECIDE:
            self.release()
            return
        self._held.append(sample := _Held(self._spool.tell(), is_whole, has_objects))
        self._target = self._spool
        if is_whole and len(self._first) < SAMPLES_THAT_DECIDE:
            self._first.append(sample)
        elif is_whole and has_objects:
            self._first[-1] = sample

    def release(self) -> None:
        """Write what was held back. Call this after the last sample too."""
        ends = [sample.start for sample in self._held[1:]] + [self._spool.seek(0, os.SEEK_END)]
        spans = list(zip(self._held, ends, strict=False))
        if len(self._first) == SAMPLES_THAT_DECIDE:
            spans.sort(key=lambda span: span[0] not in self._first)
        for sample, end in spans:
            self._spool.seek(sample.start)
            for offset in range(sample.start, end, BLOCK_BYTES):
                self._file.write(self._spool.read(min(BLOCK_BYTES, end - offset)))
        self._held, self._target, self._has_started = [], self._file, True

    def write(self, content: bytes) -> int:
        return self._target.write(content)

    def tell(self) -> int:
        return self._file.tell()
