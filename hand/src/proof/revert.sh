# shellcheck shell=bash
# Puts files back as a commit has them. It commits that, because preparing resets the clone.
set -euo pipefail
base=$1
shift
git --literal-pathspecs restore --source="$base" --staged --worktree -- "$@"
git commit --quiet --message 'Without the fix'
