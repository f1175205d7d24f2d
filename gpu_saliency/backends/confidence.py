"""The constants of `rate_confidence`. docs/objects.md says what it measures."""

SCENE_SAMPLES = 48  # along each side of the picture
OUTLINE_SAMPLES = 24  # along each side of the best component's box
OUTLINE_MARGIN = 8  # The box gets a margin of its side divided by this, plus a pixel.
BORDER_SAMPLES = 3  # This many outer rows and columns of the picture's samples are its border.
BORDER_SHARE = 1 - (1 - 2 * BORDER_SAMPLES / SCENE_SAMPLES) ** 2
COLOR_SHIFT = 5  # quantises red, green and blue to 8 levels each
COLORS = (256 >> COLOR_SHIFT) ** 3

# A step is the L1 distance in RGB between two adjacent samples.
HALF_SHARP_STEP = 30  # An outline with this mean step has a sharpness of 0.5.
LEAST_SHADING = 200.0  # added to the variance of the mask's grey, so a flat subject loses little
# Remoteness is the mask's RMS distance from the picture's centre, as a share of its sides.
LEAST_REMOTENESS = 0.18  # With this floor, a central spot scores no higher than a central subject.

# A logistic regression of photos against squares of their backgrounds, on ECSSD and PASCAL-S.
SHARPNESS_WEIGHT = 10.2
DISTINCTNESS_WEIGHT = 7.2
SHADING_WEIGHT = 1.2
REMOTENESS_WEIGHT = -12.1
INTERCEPT = -16.7

# A very sharp outline marks a subject wherever it lies. Take its step over the picture's mean step,
# times 1 + DISTINCTNESS_GAIN * distinctness. As that goes from STANDS_OUT to STANDS_ALONE, the
# lowest possible confidence goes from 0 to ALONE_CONFIDENCE.
STANDS_OUT = 10.0
STANDS_ALONE = 26.0
DISTINCTNESS_GAIN = 3.0
ALONE_CONFIDENCE = 0.95
