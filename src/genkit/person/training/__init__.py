"""The one trainer of pose transfer and try-on."""
