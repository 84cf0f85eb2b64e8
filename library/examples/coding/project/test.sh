#!/bin/sh
failed=0

expect() {
    got=$(sh slug.sh "$1")
    if [ "$got" = "$2" ]; then
        echo "ok: $1"
    else
        echo "FAILED: $1 gives $got, not $2"
        failed=1
    fi
}

expect "Hello World" hello-world
expect "Top 10 tips!" top-10-tips
expect "Fish & Chips, please" fish-chips-please
exit $failed
