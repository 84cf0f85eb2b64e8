#!/bin/sh
# Turns a title into the last part of a URL: "Hello World" gives hello-world.
printf '%s' "$1" | tr 'A-Z' 'a-z' | tr -c 'a-z0-9' '-' | sed 's/^-//; s/-$//'
