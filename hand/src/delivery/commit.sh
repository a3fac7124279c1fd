# shellcheck shell=bash
# Commits what is uncommitted. The last line of output is the commit to deliver.
set -euo pipefail
branch=$1 title=$2 body=$3 credit=$4

refuse() {
  printf '%s\n' "$@"
  exit 1
}

git fetch --quiet --prune --no-recurse-submodules origin || true
if [ -d .git/rebase-merge ] || [ -d .git/rebase-apply ]; then
  refuse 'A rebase is under way. Finish it with "git rebase --continue", or give it up with "git rebase --abort".'
fi
if [ "$(git symbolic-ref --quiet HEAD)" != "refs/heads/$branch" ]; then
  refuse "Only $branch is delivered, and it is not checked out. To make it what you have now, run: git switch -C $branch"
fi
unmerged=$(git diff --name-only --diff-filter=U)
if [ -n "$unmerged" ]; then
  refuse 'These files have conflicts. Resolve them, and mark each with "git add":' "$unmerged"
fi
if [ -f .gitmodules ]; then
  # shellcheck disable=SC2016
  inside=$(git submodule --quiet foreach --recursive \
    '[ -z "$(git status --porcelain; git rev-list HEAD --not --remotes --tags)" ] || echo "$displaypath"')
  if [ -n "$inside" ]; then
    refuse 'These submodules hold changes, and only this repository is delivered. Undo them:' "$inside"
  fi
  # After a merge the old commit is still checked out, and adding it would quietly undo the base's update.
  moved=$(git submodule status | sed -n 's/^+[0-9a-f]* //p')
  if [ -n "$moved" ]; then
    refuse 'These submodules are not at the recorded commit. Run "git submodule update", or "git add" those you moved:' "$moved"
  fi
fi

git add --all
if [ -e .git/MERGE_HEAD ] || ! git diff --cached --quiet; then
  git commit --quiet --cleanup=whitespace --message "$title" --message "$body" ${credit:+--trailer "$credit"}
fi
git rev-parse HEAD
