"""The back end that needs no training: it moves the photos' own pixels, limb by limb."""
