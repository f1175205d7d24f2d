"""The NumPy backend: the readable definition of every operation."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from PIL.Image import Resampling

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.numpy import (
    background,
    confidence,
    features,
    graph,
    histogram,
    objects,
    paint,
    patches,
    planes,
    ratings,
    resampling,
    rows,
    solver,
    superpixels,
    surround,
    transfer,
    video,
    windows,
)
from gpu_saliency.backends.numpy.windows import crop
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.images import Images


class NumpyBackend(Backend):
    name = "numpy"
    description = f"NumPy {np.__version__} on the CPU"
    device = None
    batch_pixels = 2**21
    pixels_per_thread = 2**19

    def working_on(self, images: Images) -> AbstractContextManager[None]:
        return nullcontext()

    def squares(self, batch: Batch, windows: Array, side: int) -> Array:
        pictures = (crop(batch, index, window) for index, window in enumerate(windows))
        return np.stack([self.resample(one, (side, side), Resampling.BILINEAR) for one in pictures])

    load = staticmethod(transfer.load)
    collect = staticmethod(transfer.collect)
    resize = staticmethod(planes.resize)
    pool = staticmethod(planes.pool)
    find_pictures = staticmethod(windows.find_pictures)
    has_structure = staticmethod(windows.has_structure)
    find_background = staticmethod(background.find_background)
    paint_background = staticmethod(background.paint_background)
    rate_colors = staticmethod(ratings.rate_colors)
    paint_bins = staticmethod(paint.paint_bins)
    downscale = staticmethod(superpixels.downscale)
    slic = staticmethod(superpixels.slic)
    surroundedness = staticmethod(surround.surroundedness)
    superpixel_means = staticmethod(superpixels.superpixel_means)
    paint_superpixels = staticmethod(paint.paint_superpixels)
    apply_alpha = staticmethod(paint.apply_alpha)
    connect = staticmethod(graph.connect)
    weigh = staticmethod(graph.weigh)
    solve = staticmethod(solver.solve)
    geodesic_sums = staticmethod(graph.geodesic_sums)
    contrast = staticmethod(graph.contrast)
    roughness = staticmethod(features.roughness)
    weigh_features = staticmethod(features.weigh_features)
    similar_means = staticmethod(features.similar_means)
    join_all = staticmethod(patches.join_all)
    find_components = staticmethod(objects.find_components)
    draw_masks = staticmethod(objects.draw_masks)
    measure_masks = staticmethod(confidence.measure_masks)
    mean = staticmethod(rows.mean)
    stretch = staticmethod(rows.stretch)
    histogram = staticmethod(histogram.histogram)

    # Crops are made on the host and videos are decoded there, so a GPU needs none of these.
    resample = staticmethod(resampling.resample)
    average_cells = staticmethod(video.average_cells)
    interpolate = staticmethod(video.interpolate)
    refine_flow = staticmethod(video.refine_flow)
    blend_maps = staticmethod(video.blend_maps)
