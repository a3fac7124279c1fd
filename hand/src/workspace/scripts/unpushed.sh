# shellcheck shell=bash
# Prints a line for each kind of work that the remote lacks. The arguments are commits that it has.
set -euo pipefail
export GIT_OPTIONAL_LOCKS=0

report() {
  [ -z "$2" ] || echo "$1: $(wc -l <<<"$2" | tr -d ' ')"
}

changed=$(git status --porcelain --untracked-files=all --ignore-submodules=none)
report 'changed files' "$changed"
# Everything: other branches, tags, the stash and other worktrees too.
commits=$(git rev-list --ignore-missing --all --not --remotes=origin --alternate-refs "$@")
report commits "$commits"
inner=$(git submodule --quiet foreach --recursive 'git rev-list --all --not --remotes --tags')
report 'commits in submodules' "$inner"
worktrees=$(git worktree list | tail -n +2)
report 'other worktrees' "$worktrees"
# Folders whose names begin with a dot hold caches.
own=$(find ~ -mindepth 1 -path ~/'.*' -prune -o -type f -newer .git/furnished -print)
report 'files in its home' "$own"
