"""The numbers of `rate_confidence`. docs/objects.md says what it measures."""

SCENE_SAMPLES = 48  # along each side of the picture
OUTLINE_SAMPLES = 24  # along each side of the best component's box
OUTLINE_MARGIN = 8  # The box is widened by its side over this, plus a pixel.
BORDER_SAMPLES = 3  # the border's width
BORDER_SHARE = 1 - (1 - 2 * BORDER_SAMPLES / SCENE_SAMPLES) ** 2
COLOR_SHIFT = 5  # leaves 8 steps of red, green and blue
COLORS = (256 >> COLOR_SHIFT) ** 3

# A step is the sum of the differences in red, green and blue between two samples side by side.
HALF_SHARP_STEP = 30
LEAST_SHADING = 200.0  # added to the variance of the mask's grey, so a flat subject loses little
LEAST_REMOTENESS = 0.18  # This is a central subject's, so that a central spot gains nothing more.

# A logistic regression of photos against squares of their backgrounds, on ECSSD and PASCAL-S.
SHARPNESS_WEIGHT = 10.2
DISTINCTNESS_WEIGHT = 7.2
SHADING_WEIGHT = 1.2
REMOTENESS_WEIGHT = -12.1
INTERCEPT = -16.7

# A very sharp outline marks a subject wherever it lies. Its prominence is its step over the mean
# step of the picture, times 1 + DISTINCTNESS_GAIN * distinctness. From STANDS_OUT to STANDS_ALONE,
# that alone raises the confidence to ALONE_CONFIDENCE.
STANDS_OUT = 10.0
STANDS_ALONE = 26.0
DISTINCTNESS_GAIN = 3.0
ALONE_CONFIDENCE = 0.95
