"""Reading and writing images, tar shards and video."""
