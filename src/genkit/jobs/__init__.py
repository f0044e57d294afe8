"""One typed request for each command. The command line, Python, batch and replay run them."""
