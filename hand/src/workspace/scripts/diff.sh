# shellcheck shell=bash
# Prints the files as they are against the branch's base, unless they are as they were pushed. It leaves the index alone.
set -eu
exec 2>/dev/null
base_branch=$1 base_commit=$2 pushed=$3 most_bytes=$4

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -p .git/index "$scratch/index"
export GIT_INDEX_FILE=$scratch/index
# This makes new files count, and copies none of them.
git add --all --intent-to-add
options=(--no-color --no-ext-diff --no-textconv --no-renames --src-prefix=a/ --dst-prefix=b/)
if [ -n "$pushed" ] && git diff --quiet "${options[@]}" "$pushed" --; then exit; fi

fork=$(git merge-base HEAD "refs/remotes/origin/$base_branch") || fork=$base_commit
git -c core.quotePath=false diff "${options[@]}" "$fork" -- | head -c "$most_bytes" >"$scratch/patch"
if [ "$(wc -c <"$scratch/patch")" -lt "$most_bytes" ]; then
  cat "$scratch/patch"
else
  LC_ALL=C sed '$d' "$scratch/patch"
  echo '\ The diff is cut here. The rest is in the workspace.'
fi
