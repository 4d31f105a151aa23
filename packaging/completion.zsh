#compdef sonde
# Completes sonde's options, and probe names after -l and -e.

_sonde_probes() {
  local -a names=(${(f)"$(sonde -l "${PREFIX}*" 2>/dev/null)"})
  compadd -- $names ${${(M)names:#kprobe:*}#kprobe:}
}

_arguments -s \
  '-e[run this program]:program:_sonde_probes' \
  '-l[list probes]::pattern:_sonde_probes' \
  '-f[output format]:format:(text json folded flamegraph)' \
  '-c[run a command]:command:_command_names' \
  '-p[trace a process]:process:_pids' \
  '-o[write results to a file]:file:_files' \
  '*:script:_files' --
