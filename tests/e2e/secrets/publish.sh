# shellcheck shell=sh
# Lays out one tiny package each for cargo, npm and pip, as their registries would. $1 is the site's URL.
set -eu
mkdir -p cargo/gr/ee cargo/files npm pip/greet greet-1.0.0/src package wheel/greet-1.0.dist-info

printf '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n' >greet-1.0.0/Cargo.toml
echo 'pub const WORD: &str = "hello";' >greet-1.0.0/src/lib.rs
tar -czf cargo/files/greet greet-1.0.0
sum=$(sha256sum cargo/files/greet | cut -d' ' -f1)
printf '{"dl": "%s/cargo/files/{crate}", "auth-required": true}' "$1" >cargo/config.json
printf '{"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}' "$sum" >cargo/gr/ee/greet

echo '{"name": "greet", "version": "1.0.0"}' >package/package.json
echo 'module.exports = "hello"' >package/index.js
tar -czf npm/greet.tgz package
version='{"name": "greet", "version": "1.0.0", "dist": {"tarball": "'$1'/npm/greet.tgz"}}'
printf '{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": %s}}' "$version" >npm/greet

wheel=greet-1.0-py3-none-any.whl
echo "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>" >pip/greet/index.html
cd wheel
echo 'print("hello")' >greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' >greet-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >greet-1.0.dist-info/WHEEL
touch greet-1.0.dist-info/RECORD
python3 -m zipfile -c "../pip/greet/$wheel" greet.py greet-1.0.dist-info
