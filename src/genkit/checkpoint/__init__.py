"""Checkpoint files in every layout, opened from their headers and streamed tensor by tensor."""
