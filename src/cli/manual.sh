#!/bin/sh
# Prints the man page: the template, with the command's own help in place of its @COMMANDS@ line.
#
#   manual.sh PROGRAM TEMPLATE
set -eu
program=$1 template=$2
version=$("$program" --version)
commands=$("$program" --help | awk '/^  [a-z]/ { print $1 }')

sed -e "s/@VERSION@/$version/" -e '/^@COMMANDS@$/,$d' "$template"
for command in $commands; do
    printf '.SS %s\n' "$command"
    "$program" help "$command" | sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" |
        awk -F '  +' '
            sub(/^Usage: /, "") { print ".ad l\n\\fB" $0 "\\fR\n.br\n.ad"; next }
            /^Flags:/ { listing = 1; next }
            listing { print ".TP\n\\fB" $2 "\\fR\n\\&" $3; next }
            /./ { print (after_gap ? ".PP\n" : "") "\\&" $0 }
            { after_gap = !/./ }'
done
sed '1,/^@COMMANDS@$/d' "$template"
