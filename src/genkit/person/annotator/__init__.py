"""The built-in annotator: a small head on DINOv2 that gives a parse and the joints."""
