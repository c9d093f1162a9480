#!/bin/sh
# exits.sh STATUS COMMAND...: succeeds if the command ends with exactly that status.
expected=$1
shift
"$@"
status=$?
[ $status -eq "$expected" ] || { echo "the exit status was $status, not $expected" >&2 && false; }
