# Evaluates shell profiles for shell_reader.py. It keeps to what bash 3.2 has, for macOS.
# Requests come on fd 8 and answers go to fd 9, as fields that end in NUL.
exec 8<&0 9>&1 </dev/null >&2
__tfci_self=${BASH_SOURCE[0]} __tfci_shim=$1 __tfci_system=$2
__tfci_pins='' __tfci_name='' __tfci_place='' __tfci_reached='' __tfci_command=''
set --

__tfci_tell() { printf '%s\0' "$#" "$@" >&9; }

if ! builtin compgen -e >/dev/null; then
  echo "It lacks compgen, as a bash built without programmable completion does."
  exit 1
fi

uname() {
  if [[ -n $__tfci_system && ${1:--s} == -s ]]; then
    echo "$__tfci_system"
  elif [[ -n $__tfci_machine && $1 == -m ]]; then
    echo "$__tfci_machine"
  else
    command uname "$@"
  fi
}

# These change the machine, so they become steps. What one prints is filled in when it has run.
__tfci_defer() {
  local placeholder
  __tfci_tell defer "$__tfci_place" "$BASH_SUBSHELL" "$@"
  IFS= read -r -d '' placeholder <&8
  printf '%s' "$placeholder"
}
netsh() { __tfci_defer netsh "$@"; }
netsh.exe() { netsh "$@"; }
powershell() { __tfci_defer powershell "$@"; }
powershell.exe() { powershell "$@"; }

# Runs before each command: report what the last one assigned, then put the overrides back.
__tfci_trace() {
  [[ $BASH_SUBSHELL == 0 ]] || return 0
  if [[ -n $__tfci_name ]]; then
    __tfci_tell set "$__tfci_name" "${!__tfci_name-}" "$__tfci_place" "$__tfci_command"
    __tfci_name=''
  fi
  eval "$__tfci_pins"
  [[ $1 != "$__tfci_self" && $1 != "$__tfci_shim" ]] || return 0
  # As it exits, bash 3.2 shows its last command again, with a wrong line.
  [[ $1 == "${__tfci_place%:*}" && $3 == "$__tfci_command" ]] || __tfci_reached=$1:$2
  __tfci_place=$1:$2 __tfci_command=$3
  __tfci_name=${3#export }
  __tfci_name=${__tfci_name#declare -x }
  case $__tfci_name in *=*) __tfci_name=${__tfci_name%%=*} ;; *) __tfci_name='' ;; esac
  __tfci_name=${__tfci_name%+}
  case $__tfci_name in [0-9]* | *[!A-Za-z0-9_]*) __tfci_name='' ;; esac
}

__tfci_dump() {
  local IFS=$' \t\n' __tfci_each __tfci_fields=()
  # Through a file, since a fork is slow on Windows.
  builtin compgen -e >|"$__tfci_shim.names"
  while read -r __tfci_each; do
    __tfci_fields+=("$__tfci_each" "${!__tfci_each-}")
  done <"$__tfci_shim.names"
  __tfci_tell done "${__tfci_fields[@]}"
}

# The shim swaps in a copy without CRLF or BOM. A function would make the file's `declare`s local.
shopt -s expand_aliases
alias source='\source "$__tfci_shim"' .='\source "$__tfci_shim"'
trap '__tfci_tell exit "$__tfci_reached"' EXIT
set -aeT -o pipefail
__tfci_dump
while IFS= read -r -d '' __tfci_request <&8; do
  eval "$__tfci_request"
  trap '__tfci_trace "${BASH_SOURCE[0]}" "$LINENO" "$BASH_COMMAND"' DEBUG
  source "$__tfci_file"
  trap - DEBUG
  __tfci_dump
done
