"""Recordings on disk, and generated ones."""
