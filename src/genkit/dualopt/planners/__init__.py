"""Ways to turn a prompt into phrases and boxes."""
