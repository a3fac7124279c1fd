# shellcheck shell=bash
# Runs first in every sandbox, so no other process can be using the clone.
mirror=$1

if [ -n "${MANYHANDS_RUSTUP-}" ]; then
  mkdir -p ~/.rustup/toolchains
  [ -e ~/.rustup/settings.toml ] || cp "$MANYHANDS_RUSTUP/settings.toml" ~/.rustup/
  ln -sf "$MANYHANDS_RUSTUP"/toolchains/* ~/.rustup/toolchains/
fi

[ -d .git ] || exit 0
# What a killed git left behind.
rm -f .git/index.lock .git/HEAD.lock .git/config.lock
# The mirror's path changes when the owner switches the sandbox on or off.
if [ "$(<.git/objects/info/alternates)" != "$mirror/objects" ]; then
  echo "$mirror/objects" >.git/objects/info/alternates
  git config remote.origin.url "$mirror"
fi
git fetch --quiet --prune --no-recurse-submodules origin
