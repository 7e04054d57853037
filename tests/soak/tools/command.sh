# What work.py does, as a command. Its arguments are NAME=VALUE.
pieces=1 width=0 sleep=0 hold=false flood=false
export "$@"

echo "$n" >>"$EFFECTS/runs"
# The host kills this when the command ends.
if "$flood"; then yes "flood flood flood flood" >&2 & fi
if [ "$sleep" != 0 ]; then sleep "$sleep"; fi
marker=$EFFECTS/hold-$n
if "$hold"; then
    exec 3>>"$marker"
    echo started >&3
    while [ -e "$marker" ]; do sleep 0.05; done
fi
piece=0
while [ "$piece" -lt "$pieces" ]; do
    printf "%s %s %s %${width}s\n" "$SERVER" "$n" "$piece" ""
    piece=$((piece + 1))
done
