"""Cloud file formats: how each is read from a path, and encoded as bytes."""
