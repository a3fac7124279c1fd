# shellcheck shell=bash
# Checks submodules out from their mirrors. After the first argument come four for each, parents first.
set -euo pipefail
mirror=$1
shift
while [ $# -gt 0 ]; do
  git -C "$1" config "submodule.$2.url" "$mirror/$4"
  git -C "$1" submodule --quiet update --init -- "$3"
  shift 4
done
