"""Clouds that come without a camera: their colours as images, and maps too large to register whole."""
