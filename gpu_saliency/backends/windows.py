"""The numbers that tell a picture from its bars, and from a bare background."""

FLAT_BLOCK = 8
FLAT_SPAN = 8  # noise and JPEG artefacts move a block's mean by less; a faint photo by twice that
# A bend is a + c - 2 b, for the means of three blocks in a line. A bare gradient has no large one.
BEND_LEAST_SIDE = 6 * FLAT_BLOCK  # a smaller window is judged by its span alone
NEAR_STRIDES, FAR_STRIDES = 64, 10  # how many strides from block to block fit a side, at most
NEAR_BEND = 3 * FLAT_SPAN
FAR_BEND = 38  # per cent of the span. The tip of a radial gradient bends by a third.

BAR_SAMPLES = 256  # pixels looked at along a line
BAR_TOLERANCE = 10  # sRGB levels
BAR_SHARE = 98  # per cent of a line in the bar's colour, for it to be bar
BAR_HALF = 50  # and below which it is picture
BAR_BLACK = 96  # the sum of a bar's channels, up to which a dark picture may share its colour
BAR_MOST = 35  # per cent of the image, for one bar
BAR_MISMATCH = 2  # per cent of the image, between the two bars
BAR_RINGING = 8  # lines of JPEG ringing allowed between a bar and the picture
FRAME_MOST = 5  # per cent of the longer side. Four sharp bars of one depth are a frame up to this.
FRAME_MISMATCH = 2  # lines by which their depths may differ
BAR_MARGIN = 2  # lines of the picture that a bar may have bled into
