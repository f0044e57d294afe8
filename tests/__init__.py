import gc

# torch and diffusers make millions of objects, and at the default of 700 the collector keeps
# walking them all. Here, it is set before any test, or the pretend cards' process, imports them.
gc.set_threshold(100_000)
