"""The lifecycle node and its process."""
