# shellcheck shell=bash
# Completes sonde's options, and probe names after -l and -e.
_sonde() {
    local line=${COMP_LINE:0:COMP_POINT}
    local word=${line##*[ \'\",]}
    if [[ $word = -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$(sonde --help | grep -oE -- ' --[a-z-]+')" -- "$word")
    elif [[ $line =~ \ -f\ +[a-z]*$ ]]; then
        mapfile -t COMPREPLY < <(compgen -W 'text json folded flamegraph' -- "$word")
    elif [[ $line =~ \ (-[qv]*[le]v?|--list)\ +[\'\"]?[^\ ]*$ && $word ]]; then
        # Outside quotes, bash replaces only what follows the last colon.
        local kept=
        [[ $line = *[\'\"]* || $word != *:* ]] || kept=${word%:*}:
        local names
        names=$(sonde -l "$word*" 2>/dev/null | sed 's/^kprobe:\(.*\)/&\n\1/')
        mapfile -t COMPREPLY < <(awk -v word="$word" -v skip=${#kept} \
            'index($0, word) == 1 { print substr($0, skip + 1) }' <<<"$names")
    fi
}
complete -o default -F _sonde sonde
