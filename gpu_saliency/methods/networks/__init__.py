"""What the methods with a network share: downloading, loading and running a pretrained model."""
