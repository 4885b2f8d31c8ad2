# shellcheck shell=bash
# Completion for pilotfs. Commands and options come from --help; operands are files.
_pilotfs() {
    local program=$1 word=$2 choices
    if [ "$COMP_CWORD" = 1 ]; then
        choices="--help --version $("$program" --help | sed -n 's/^  \([a-z-]\{1,\}\) .*/\1/p')"
    elif [[ $word == -* ]]; then
        choices="--help $("$program" "${COMP_WORDS[1]}" --help 2>/dev/null |
            sed -n 's/^ \{1,\}\(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p')"
    else
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _pilotfs pilotfs
