"""What every method stands on: devices, models, seeds, output, recipes, progress and errors."""
