# shellcheck shell=bash
# Lists what differs from an earlier snapshot, if one is given. The last line of output is the new snapshot.
set -eu
exec 2>/dev/null
index=$(mktemp)
trap 'rm -f "$index"' EXIT
cp -p .git/index "$index"
GIT_INDEX_FILE=$index git add --all
tree=$(GIT_INDEX_FILE=$index git write-tree)
commit=$(git rev-parse HEAD)

if [ $# = 2 ]; then
  git diff-tree -r --name-status "$2" "$tree" | awk 'NR <= 40; END { if (NR > 40) print "and " NR - 40 " more" }'
  [ "$1" = "$commit" ] || git log -1 --format='HEAD is now %h: %<(80,trunc)%s'
fi
echo "$commit $tree"
