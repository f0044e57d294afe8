#!/bin/sh
# Look at nine merges without writing any, then write the one that you like.
set -eu
genkit sweep mini mini-night --prompt "a lion" --x unet=0,0.5,1 --y vae=0,0.5,1 -s 1
model=$(genkit merge mini mini-night --unet 0.5 --vae 0.5)
genkit generate "a lion" -m "$model" -s 1
