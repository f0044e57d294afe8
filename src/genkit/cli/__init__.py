"""The command line: options in, one call, results out. Nothing here imports torch at the top."""
