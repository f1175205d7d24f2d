"""Run the command and the readers, and look at what they leave."""

import json

from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from gpu_saliency.io.video import VideoReader
from tests.clips import decode

QUICK = ["--method", "fasa", "--backend", "numpy"]

PORTRAIT = ["--save", "crop", "--aspect", "9:16"]


def cli(source, out, *options):
    arguments = ["video", str(source), "-o", str(out), *QUICK, *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def detect(path, **options):
    return list(gs.detect_video(path, "fasa", backend="numpy", **options))


def read(path):
    with VideoReader(path) as reader:
        return list(reader)


def lines(out):
    return [json.loads(line) for line in (out / "frames.jsonl").read_text().splitlines()]


def frame_counts(out):
    return len(lines(out)), len(decode(out / "map.mkv")), len(decode(out / "preview.mp4"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
