# shellcheck shell=bash
# A person's shell, where pagers, editors and colours work again.
unset DEBIAN_FRONTEND EDITOR VISUAL GIT_EDITOR PAGER GIT_PAGER NO_COLOR
export PS1="[$1] \\w \\$ " TERM=$2
exec bash --norc -i
