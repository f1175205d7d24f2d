"""One module for each image format. Its `decode` returns all of a file's pixels, or raises."""

import logging

# These libraries log each flaw that they skip, without a file name. Our decoders raise instead.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
