# Usage: sh sealed/ask.sh immediate|delayed
#
# Stands in for the benchmark. A real one puts the sealed questions to a Piper that runs on the copy in
# $LANTERN_SNAPSHOT, and grades her answers. This one replays how many a simulated Piper got right.
set -eu
[ -s "$LANTERN_SNAPSHOT" ] || { echo "there is no snapshot to ask" >&2; exit 1; }

awk -F, -v test="$1" '
NR == 1 {
    for (i = 1; i <= NF; i++) if ($i == test) column = i
    if (!column) { print "simulated-answers.csv has no column " test | "cat >&2"; exit 1 }
    print "family,group,phase,item,correct"
    next
}
{ for (item = 1; item <= $3; item++) print $1 "," $2 ",post," item "," (item <= $column ? 1 : 0) }
' sealed/simulated-answers.csv > "$LANTERN_OUT/rows.csv"
