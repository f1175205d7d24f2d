"""The constants of `measure_masks`, whose measures methods/confidence.py weighs."""

# Each lies in [0, 1]. Distances are from the picture's centre, in shares of its sides.
MEASURES = (
    "sharpness",  # the step across the best component's outline, against the picture's mean step
    "distinctness",  # how rare the mask's colours are outside it, and along the border
    "stability",  # the mask's area over what it would be at a much lower threshold
    "remoteness",  # the mask's mean squared distance
    "offset",  # the distance of the best component's centre
)

SCENE_SAMPLES = 48  # along each side of the picture
OUTLINE_SAMPLES = 24  # along each side of the best component's box
OUTLINE_MARGIN = 8  # The box gets a margin of its side divided by this, plus a pixel.
BORDER_SAMPLES = 3  # This many outer rows and columns of the picture's samples are its border.
BORDER_SHARE = 1 - (1 - 2 * BORDER_SAMPLES / SCENE_SAMPLES) ** 2
COLOR_SHIFT = 5  # quantises red, green and blue to 8 levels each
COLORS = (256 >> COLOR_SHIFT) ** 3

# A step is the L1 distance in RGB between two adjacent samples. An outline has a sharpness of 0.5
# if its mean step exceeds the picture's by this much.
HALF_SHARP_STEP = 30
STABILITY_DIVISOR = 8  # The lower threshold is the mask's own divided by this.
