# shellcheck shell=bash
# What preparing left in the clone is not the ticket's work, so it must not be delivered.
set -euo pipefail
mkdir -p .git/info
left=$(git -c core.quotePath=false ls-files --others --exclude-standard --directory --no-empty-directory)
[ -z "$left" ] || sed -e 's/[][*?\\]/\\&/g' -e 's|^|/|' <<<"$left" >>.git/info/exclude
git update-index -q --refresh || true
git reset --quiet --hard
