"""Shell completion. Click's script for fish cuts a suggestion at its first comma, so fish gets our own."""

from typing import Any

from click.shell_completion import FishComplete, add_completion_class


@add_completion_class
class Fish(FishComplete):
    """Completion for fish that keeps the commas of a profile list."""

    source_template = """\
function %(complete_func)s
    set -l line (commandline -cp)
    set -l word (commandline -t)
    for item in (env %(complete_var)s=fish_complete COMP_WORDS="$line" COMP_CWORD="$word" %(prog_name)s)
        set -l parts (string split -m 1 , -- $item)
        if test $parts[1] = plain
            printf '%%s\\n' $parts[2]
        else
            __fish_complete_path $word
        end
    end
end
complete --no-files --command %(prog_name)s --arguments '(%(complete_func)s)'
"""

    def format_completion(self, item: Any) -> str:
        return f"{item.type},{item.value}\t{' '.join((item.help or '').split())}".rstrip()
