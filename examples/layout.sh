#!/bin/sh
# Plan the boxes, draw them, then make the same picture with another seed.
set -eu
prompt="a frog above a lion"
genkit layout "$prompt" --json > layout.json
picture=$(genkit dualopt "$prompt" --layout layout.json -m mini -s 1)
genkit replay "$picture" -s 2
