# shellcheck shell=bash
# Makes the current folder a clone that borrows the mirror's objects, on the ticket's branch.
set -euo pipefail
mirror=$1 branch=$2 commit=$3 credit=$4

if [ -d .git ]; then
  # In a copy git takes every file for changed, and by writing them again it would make every build start afresh.
  git update-index -q --refresh || true
else
  git clone --quiet --shared --no-checkout --template= -- "$mirror" .
fi
git -c checkout.workers=0 checkout --quiet --force --no-track -B "$branch" "$commit"
# An earlier checkout may have had only the pointers.
[ ! -d "$mirror/lfs" ] || git lfs pull >/dev/null 2>&1 || true
git config remote.origin.pushurl 'only the deliver tool pushes'

git config manyhands.credit "$credit"
mkdir -p .git/hooks
cat >.git/hooks/prepare-commit-msg <<'HOOK'
#!/bin/sh
credit=$(git config manyhands.credit)
[ -z "$credit" ] || git interpret-trailers --in-place --no-divider --if-exists addIfDifferent --trailer "$credit" "$1"
HOOK
chmod +x .git/hooks/prepare-commit-msg
