# Stands in for the benchmark. A real one puts the sealed questions to the live Piper, whose flag lantern
# has just set, and grades her answers. This one replays those of a simulated Piper.
set -eu

awk -F, -v arm="$LANTERN_ARM" -v repeat="$LANTERN_REPEAT" '
NR == 1 || ($1 == arm && $2 == repeat) { print $3 "," $4 "," $5 }
' sealed/card/simulated-answers.csv > "$LANTERN_OUT/rows.csv"
