# shellcheck shell=bash
# Moves a delivery's new objects into a fresh clone.
set -euo pipefail
cp -R ~/.delivery/. .git/
rm -r ~/.delivery
