"""Copy or transcode a clip's audio into a video, in sync with the frames that are written there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from gpu_saliency.core.extras import require
from gpu_saliency.io.video_decoders import open_container

if TYPE_CHECKING:
    from av import AudioFrame, AudioResampler, AudioStream, Packet
    from av.container import OutputContainer


class _Codecs(NamedTuple):
    """The audio that players expect in a container."""

    copied: tuple[str, ...]
    encoder: str  # for any other codec
    rates: tuple[int, ...]  # Any other rate becomes the last of these.


_IN_MP4 = _Codecs(("aac", "mp3", "ac3", "eac3"), "aac", (44_100, 48_000))
_IN_WEBM = _Codecs(("opus",), "libopus", (48_000,))
_LEAST_MP3_RATE = 16_000  # An MP4 cannot hold MP3 of a lower sample rate.
_LAYOUTS = {1: "mono", 6: "5.1"}  # Any other number of channels becomes stereo.
_BITS_FOR_A_CHANNEL = 96_000
# Keep this much audio from before the first frame, which a decoder needs to start. Timestamps that
# go back by more than this are taken to have been reset.
_LEAD_SECONDS = 0.1


@dataclass
class _Track:
    stream: "AudioStream"
    is_copied: bool
    shift: float  # Add this to a time in the source to get the time in the output.
    end: float | None = None  # When the last packet ends, in the output's time.
    last_tick: int | None = None
    resampler: "AudioResampler | None" = None
    input_format: tuple[str, str, int] | None = None  # The resampler's input.

    def next_tick(self, ticks: float) -> int:
        tick = round(ticks)
        self.last_tick = tick if self.last_tick is None else max(tick, self.last_tick + 1)
        return self.last_tick


class Soundtrack:
    """The audio streams of a file. `start` is the time on its clock that becomes 0."""

    def __init__(self, path: Path, output: "OutputContainer", start: float) -> None:
        self._av = require("av", "video")
        self._source, self._output = open_container(path), output
        self._codecs = _IN_WEBM if output.format.name == "webm" else _IN_MP4
        streams = [one for one in self._source.streams.audio if _is_decodable(one)]
        self._tracks = {
            one.index: _Track(self._add_stream(one), _is_copied(one, self._codecs), -start)
            for one in streams
        }
        self._packets = self._timed_packets(streams) if streams else iter(())
        self._next = next(self._packets, None)

    def write_until(self, time: float) -> None:
        while self._next is not None and self._next[0] < time:
            self._write(*self._next)
            self._next = next(self._packets, None)

    def close(self) -> None:
        with self._source:
            for track in self._tracks.values():
                if track.resampler is not None:
                    self._encode(track, None)
                    self._output.mux(track.stream.encode(None))

    def _add_stream(self, source: "AudioStream") -> "AudioStream":
        if _is_copied(source, self._codecs):
            stream = self._output.add_stream_from_template(source, opaque=True)
        else:
            codec = source.codec_context
            rates = self._codecs.rates
            rate = codec.sample_rate if codec.sample_rate in rates else rates[-1]
            layout = _LAYOUTS.get(codec.channels, "stereo")
            added = self._output.add_stream(self._codecs.encoder, rate, layout=layout)
            stream = cast("AudioStream", added)
            stream.codec_context.bit_rate = _BITS_FOR_A_CHANNEL * stream.codec_context.channels
        stream.disposition = source.disposition  # This says which track a player chooses.
        if source.language:
            stream.metadata["language"] = source.language
        return stream

    def _timed_packets(self, streams: list["AudioStream"]) -> Iterator[tuple[float, "Packet[Any]"]]:
        with suppress(self._av.FFmpegError):  # VideoReader reports the damage.
            for packet in self._source.demux(streams):
                if not packet.size or packet.time_base is None:
                    continue
                track, tick = self._tracks[packet.stream.index], float(packet.time_base)
                following = track.end or 0.0
                time = following if packet.pts is None else packet.pts * tick + track.shift
                if track.end is not None and time < following - _LEAD_SECONDS:
                    track.shift, time = track.shift + following - time, following
                track.end = time + (packet.duration or 0) * tick
                if track.end > -_LEAD_SECONDS:
                    yield time, packet

    def _write(self, time: float, packet: "Packet[Any]") -> None:
        track = self._tracks[packet.stream.index]
        if track.is_copied:
            rate = packet.stream.codec_context.sample_rate
            packet.duration = round((packet.duration or 0) * float(packet.time_base or 0) * rate)
            packet.stream, packet.time_base = track.stream, Fraction(1, rate)
            packet.pts = packet.dts = track.next_tick(time * rate)
            self._output.mux(packet)
            return
        with suppress(self._av.InvalidDataError):  # A packet that does not decode leaves a gap.
            for frame in packet.decode():
                frame.pts, frame.time_base = round(time * frame.rate), Fraction(1, frame.rate)
                self._encode(track, frame)
                time += frame.samples / frame.rate

    def _encode(self, track: _Track, frame: "AudioFrame | None") -> None:
        """Resample and encode a frame, or flush with None. A broadcast's format may change."""
        codec = track.stream.codec_context
        input_format = None if frame is None else (frame.format.name, frame.layout.name, frame.rate)
        converted = []
        if input_format != track.input_format:
            converted = track.resampler.resample(None) if track.resampler else []
            track.resampler = self._av.AudioResampler(codec.format, codec.layout, codec.rate)
            track.input_format = input_format
        if frame is not None and track.resampler is not None:
            converted += track.resampler.resample(frame)
        for samples in converted:
            samples.pts = track.next_tick((samples.time or 0) * codec.rate)
            samples.time_base = Fraction(1, codec.rate)
            self._output.mux(track.stream.encode(samples))


def _is_decodable(stream: "AudioStream") -> bool:
    return bool(stream.codec_context and stream.codec_context.sample_rate)


def _is_copied(stream: "AudioStream", codecs: _Codecs) -> bool:
    name, rate = stream.codec_context.codec.canonical_name, stream.codec_context.sample_rate
    return name in codecs.copied and (name != "mp3" or rate >= _LEAST_MP3_RATE)
