#!/bin/sh
# usage: client.sh MOUNT      Submits a job, waits, prints its output and forgets it.
set -e
job=$1/jobs/from-shell
echo 'command = expr 6 "*" 7' > "$job.job"
[ "$(cat "$job/wait")" = "done" ] || { cat "$job/why" >&2; exit 1; }
cat "$job/stdout"
rm "$job.job"
