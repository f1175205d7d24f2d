"""The constants that find letterbox bars and frames, and tell a picture from a flat image."""

FLAT_BLOCK = 8  # Flatness is judged from the means of blocks of this side, which average noise out.
FLAT_SPAN = 8  # A window is flat if those means span at most this; a faint photo's span twice that.
# A bend is the second difference a + c - 2 b, of the means of three blocks in a line.
# A smooth gradient has no large one.
BEND_LEAST_SIDE = 6 * FLAT_BLOCK  # a smaller window is judged by its span alone
NEAR_STRIDES, FAR_STRIDES = 64, 10  # The three blocks' spacing is the side divided by this.
NEAR_BEND = 3 * FLAT_SPAN
FAR_BEND = 38  # per cent of the span. The tip of a radial gradient bends by a third.

BAR_SAMPLES = 256  # pixels looked at along a line
BAR_TOLERANCE = 10  # sRGB levels
BAR_SHARE = 98  # A line belongs to a bar if this per cent of it has the bar's colour.
BAR_HALF = 50  # A line belongs to the picture if less than this per cent has the bar's colour.
BAR_BLACK = 96  # A bar is black up to this R + G + B. A dark picture's edge may then match it.
BAR_MOST = 35  # the greatest depth of one bar, in per cent of the image
BAR_MISMATCH = 2  # the greatest difference between the two bars, in per cent of the image
BAR_RINGING = 8  # lines of JPEG ringing allowed between a bar and the picture
FRAME_MOST = 5  # per cent of the longer side. Four sharp bars of one depth are a frame up to this.
FRAME_MISMATCH = 2  # lines by which their depths may differ
BAR_MARGIN = 2  # lines of the picture that a bar may have bled into
BAR_ROUNDS = 3  # Bars are sought again inside those found, as a border line lies inside a margin.
