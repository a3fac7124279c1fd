# shellcheck shell=bash
# Puts a checkpoint's commits on the branch, and leaves what was uncommitted so.
set -euo pipefail
pack=$1 commit=$2
trap 'rm -f "$pack"' EXIT

base64 -d <"$pack" | git index-pack --strict --stdin >/dev/null
git rev-list --objects "$commit" --not --all >/dev/null
git reset --quiet --hard "$commit"
git reset --quiet "$commit^"
