# shellcheck shell=bash
# Completion for pilotfs. Commands and options come from --help. Operands are files, or else
# paths in a queue that is not mounted here.
_pilotfs() {
    local program=$1 word=$2 choices
    if [ "$COMP_CWORD" = 1 ]; then
        choices="--help --version $("$program" --help | sed -n 's/^  \([a-z-]\{1,\}\) .*/\1/p')"
    elif [[ $word == -* ]]; then
        choices="--help $("$program" "${COMP_WORDS[1]}" --help 2>/dev/null |
            sed -n 's/^ \{1,\}\(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p')"
    elif [[ $word == */* && ${COMP_WORDS[1]} =~ ^(ls|cat|write|rm|wait)$ ]]; then
        local folder=${word%/*} name
        COMPREPLY=()
        while IFS= read -r name; do
            [[ $folder/$name != "$word"* ]] || COMPREPLY+=("$folder/$name")
        done < <(timeout 3 "$program" ls "${folder/#\~/$HOME}/" 2>/dev/null)
        [ ${#COMPREPLY[@]} = 0 ] || compopt -o filenames -o nospace 2>/dev/null
        return 0
    else
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _pilotfs pilotfs
