#!/usr/bin/env bash
# usage: tsan_race.sh SOURCE COMMAND...
# Builds the extension, then launches the job, as a project's own script would.
set -e
headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
cc -g -O1 -fsanitize=thread -shared -fPIC -I "$headers" -o tally.so "$1"
"${@:2}"
