"""The CUDA backend. Each operation's kernels are in the .cu file beside its launch code."""

from typing import Any

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.cuda import (
    background,
    confidence,
    features,
    fused,
    geodesics,
    graph,
    histogram,
    objects,
    paint,
    patches,
    planes,
    ratings,
    rows,
    solver,
    streams,
    superpixels,
    surround,
    transfer,
    windows,
)
from gpu_saliency.backends.cuda.launcher import Launcher


class CudaBackend(Launcher, Backend):
    batch_pixels = 2**25

    def __init__(self, cupy: Any, device: int) -> None:
        """Take a GPU, and prove by a kernel of ours and one of CuPy's that it works."""
        super().__init__(cupy, device)
        with cupy.cuda.Device(device):
            total = cupy.zeros(1, np.int32)
            self.launch("probe.probe", 1, 32, total)
            if (total + 1).get()[0] != sum(range(32)) + 1:
                raise RuntimeError("a test kernel gave a wrong answer")
        properties = cupy.cuda.runtime.getDeviceProperties(device)
        self.name = f"cuda:{device}"
        self.description = (
            f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.0f} GiB"
        )

    working_on = streams.working_on
    room_for_maps = transfer.room_for_maps
    load = transfer.load
    collect = transfer.collect
    adopt = transfer.adopt
    resize = planes.resize
    pool = planes.pool
    find_pictures = windows.find_pictures
    has_structure = windows.has_structure
    find_background = background.find_background
    paint_background = background.paint_background
    rate_colors = ratings.rate_colors
    paint_bins = paint.paint_bins
    downscale = superpixels.downscale
    slic = superpixels.slic
    surroundedness = surround.surroundedness
    superpixel_means = superpixels.superpixel_means
    paint_superpixels = paint.paint_superpixels
    apply_alpha = paint.apply_alpha
    connect = graph.connect
    weigh = graph.weigh
    solve = solver.solve
    geodesic_sums = geodesics.geodesic_sums
    contrast = graph.contrast
    roughness = features.roughness
    weigh_features = features.weigh_features
    similar_means = features.similar_means
    squares = patches.squares
    join_all = patches.join_all
    find_components = objects.find_components
    draw_masks = objects.draw_masks
    measure_masks = confidence.measure_masks
    fuse = fused.fuse
    mean = rows.mean
    stretch = rows.stretch
    histogram = histogram.histogram
