#!/bin/sh
# An example for the `exec` sink: appends a tally of each batch to the file named by its argument.
#
#   [sinks.tally]
#   type = "exec"
#   command = ["./count-by-kind.sh", "tally.txt"]
#
# A batch arrives on stdin, an event a line. Exit 0 acknowledges it, 65 refuses something in it, 77 pauses the sink,
# and anything else has it sent again. After a crash a batch may come twice, with the same ids.
set -eu

sed -n 's/^{"id":"[^"]*","seq":[0-9]*,"time":"[^"]*","action":"\([a-z]*\)","kind":"\([a-z]*\)".*/\2 \1/p' |
    sort | uniq -c | sed 's/^ *//' >>"$1"
