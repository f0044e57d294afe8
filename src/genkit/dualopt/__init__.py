"""DualOpt: a text model for realism and a layout model for composition, mixed per pixel."""
