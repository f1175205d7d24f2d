"""The Numba backend: compiled twins of the NumPy operations that take the time."""

import numba

from gpu_saliency.backends.numba import (
    background,
    clustering,
    compiler,
    confidence,
    features,
    geodesics,
    graph,
    histogram,
    objects,
    paint,
    patches,
    ratings,
    resampling,
    rows,
    solver,
    superpixels,
    surround,
    video,
    windows,
)
from gpu_saliency.backends.numpy import NumpyBackend


class NumbaBackend(NumpyBackend):
    name = "numba"
    description = f"Numba {numba.__version__} on the CPU"
    pixels_per_thread = 1

    @property
    def must_compile(self) -> bool:
        return compiler.cache_is_empty()

    find_pictures = staticmethod(windows.find_pictures)
    has_structure = staticmethod(windows.has_structure)
    find_background = staticmethod(background.find_background)
    paint_background = staticmethod(background.paint_background)
    rate_colors = staticmethod(ratings.rate_colors)
    paint_bins = staticmethod(paint.paint_bins)
    downscale = staticmethod(superpixels.downscale)
    slic = staticmethod(clustering.slic)
    surroundedness = staticmethod(surround.surroundedness)
    superpixel_means = staticmethod(superpixels.superpixel_means)
    paint_superpixels = staticmethod(paint.paint_superpixels)
    connect = staticmethod(graph.connect)
    weigh = staticmethod(graph.weigh)
    solve = staticmethod(solver.solve)
    geodesic_sums = staticmethod(geodesics.geodesic_sums)
    contrast = staticmethod(graph.contrast)
    roughness = staticmethod(features.roughness)
    weigh_features = staticmethod(features.weigh_features)
    similar_means = staticmethod(features.similar_means)
    find_components = staticmethod(objects.find_components)
    draw_masks = staticmethod(objects.draw_masks)
    measure_masks = staticmethod(confidence.measure_masks)
    inner_products = staticmethod(patches.inner_products)
    mean = staticmethod(rows.mean)
    stretch = staticmethod(rows.stretch)
    histogram = staticmethod(histogram.histogram)
    resample = staticmethod(resampling.resample)
    average_cells = staticmethod(video.average_cells)
    interpolate = staticmethod(video.interpolate)
    refine_flow = staticmethod(video.refine_flow)
    blend_maps = staticmethod(video.blend_maps)
