#!/bin/sh
# shellcheck source=/dev/null
. ./calc.sh

sum=$(add 2 3)
if [ "$sum" != 5 ]; then
    echo "FAIL: add 2 3 gave $sum, not 5"
    exit 1
fi
echo "PASS: add"
