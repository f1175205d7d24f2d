"""Runs every kernel on a real GPU, for compute-sanitizer to watch: python -m tests.sanitize."""

import re
from importlib import resources

import numpy as np

import gpu_saliency as gs
from benchmarks.background_scenes import scene, white_product
from gpu_saliency.backends import get_backend
from gpu_saliency.core.images import Images
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.methods import DEFAULT_METHOD, METHODS, get_method
from gpu_saliency.methods.precise import network as segmenter
from gpu_saliency.methods.semantic import network
from tests.network import load_stand_in, load_stand_in_segmenter
from tests.scenes import awkward_images, letterboxed, photo

# Tables this large take the builds that keep them in global memory.
LARGE = [gs.Fasa(bins=12), gs.Ensemble(superpixels=1100, working_pixels=30_000)]


def every_kernel():
    files = resources.files("gpu_saliency.backends.cuda").iterdir()
    source = "".join(file.read_text("utf-8") for file in files if file.name.endswith(".cu"))
    return set(re.findall(r"__launch_bounds__\([^)]*\)\s+(\w+)", source))


def run_every_kernel(methods=(*METHODS, *LARGE)):
    gpu, awkward = get_backend("cuda"), awkward_images()
    see_through = np.dstack([photo(1, 41, 30), photo(2, 41, 30)[..., 0]]) / np.float32(255)
    ten_bits = letterboxed(photo(0, 131, 70), 9) * np.uint16(4)
    on_white = scene(white_product, 0)[0][::4, ::4]  # for the plain-background step
    images = [awkward["1x1"], awkward["1x400"], ten_bits, see_through, on_white]
    for method in methods:
        outputs = execute(Images.checked(images), get_method(method), gpu, Want("uint8", True))
        outputs.raise_first_error()
    for method in (DEFAULT_METHOD, "fasa", "fusion", lambda image: image[::3, ::2, 0]):
        gs.detect(gpu.xp.asarray(see_through), method).mask()
    gs.refine(see_through, see_through[::8, ::8, 0], superpixels=20, backend="cuda")


if __name__ == "__main__":
    gpu = get_backend("cuda")
    gpu.xp.cuda.set_allocator(None)  # the pool would hide an overrun
    network.load_network, segmenter.load_segmenter = load_stand_in, load_stand_in_segmenter
    run_every_kernel()
    if missed := every_kernel() - {kernel.partition(".")[2] for kernel, _ in gpu._kernels}:
        raise SystemExit(f"FAILED to reach {', '.join(sorted(missed))}")
    print("Every kernel ran.")
