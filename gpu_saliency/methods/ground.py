"""The step that finishes a map pixel by pixel where the picture's ground is plain."""

import dataclasses

from gpu_saliency.methods.base import Estimate


def with_ground(estimate: Estimate) -> Estimate:
    """Let a plain, smooth or see-through ground overrule an estimate."""
    backend, batch = estimate.regions.backend, estimate.regions.batch
    ground = backend.find_ground(batch, estimate.regions.windows())
    return dataclasses.replace(estimate, ground=ground)
