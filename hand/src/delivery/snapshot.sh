# shellcheck shell=bash
# Prints a commit that holds the files as they are, on top of HEAD. It changes neither the index nor any branch.
set -euo pipefail
most_kb=$1

# Adding copies every file into the clone, so what is far too large is not even tried.
kb=$( (printf '/dev/null\0' && git ls-files -z --modified --others --exclude-standard) |
  { xargs -0 du -sk -- 2>/dev/null || true; } | awk '{ sum += $1 } END { print sum + 0 }')
if [ "$kb" -gt "$most_kb" ]; then
  echo "The changed files take $((kb / 1024)) MiB, which is too much for a checkpoint"
  exit 1
fi

index=$(git rev-parse --absolute-git-dir)/checkpoint-index
rm -f "$index.lock"
# With its time, by which git knows which files it must read again.
cp -p "$(git rev-parse --git-path index)" "$index"
export GIT_INDEX_FILE=$index
git add --all 2>/dev/null
# The same files give the same commit, which then need not be sent again.
export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'
git commit-tree --no-gpg-sign -p HEAD -m checkpoint "$(git write-tree)"
