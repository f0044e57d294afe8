#!/bin/sh
# Borrow a top, tuck it in, and dance.
set -eu
people=$(dirname "$0")/people
genkit tryon run "$people/wearer.png" --top "$people/donor.png" --order top,bottom --explain
genkit pose run "$people/wearer.png" --pose "$people/dance"
