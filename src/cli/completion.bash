#!/usr/bin/env bash
# Completes the weft command in bash, and in zsh after bashcompinit. It asks the command for its
# help each time, so it always knows the commands and flags of the weft that will run.

# Prints "FLAG<tab>VALUE<tab>HELP" for each spelling of each flag of a command.
_weft_flags() {
    "$1" help "$2" 2>/dev/null | awk -F '  +' -v OFS='\t' '
        listing && NF > 2 {
            count = split($2, words, /,? /)
            value = words[count] ~ /^-/ ? "" : words[count--]
            for (i = 1; i <= count; i++)
                print words[i], value, $3
        }
        /^Flags:/ { listing = 1 }'
}

# The words that a flag takes, where its value reads "a|b" or its help ends in a list.
_weft_choices() {
    _weft_flags "$1" "$2" | awk -F '\t' -v flag="$3" '
        $1 != flag || $2 == "" { next }
        $2 ~ /\|/ { choices = $2 }
        match($3, /: ([a-z0-9-]+, )*[a-z0-9-]+ or [a-z0-9-]+$/) { choices = substr($3, RSTART + 2) }
        $2 ~ /^KINDS?$/ { choices = "cpu|opencl|cuda" }
        { gsub(/\||, | or /, " ", choices); print choices }'
}

# With no reply, the shell completes the names of files.
_weft() {
    local program=${COMP_WORDS[0]/#\~/$HOME} command=${COMP_WORDS[1]} words
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    if [ "$COMP_CWORD" -eq 1 ] || [ "$command" = help ]; then
        words="$("$program" --help 2>/dev/null | awk '/^  [a-z]/ { print $1 }') help --version"
    elif [[ $current == -* ]]; then
        words=$(_weft_flags "$program" "$command" | cut -f 1)
    else
        words=$(_weft_choices "$program" "$command" "$previous")
    fi
    # shellcheck disable=SC2207 # zsh has no mapfile, and these words have no spaces or patterns.
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}

complete -o default -F _weft weft
