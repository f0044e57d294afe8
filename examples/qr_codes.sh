#!/bin/sh
# A QR code for each row of a spreadsheet. Run it again, and only new rows are made.
set -eu
here=$(dirname "$0")
genkit batch "$here/links.csv" \
  --template 'qrart --url {link} --prompt {picture} -m mini -s 1 -o codes/{name}.png'
genkit scan codes/*.png
