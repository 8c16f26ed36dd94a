# An external scorer. It measures how often the antecedent that Piper picked was the one meant, over the log's
# lines since the install, and puts that rate in place of the old one in the weighted score.
# The interval is that rate's 95% Wilson interval, with the other parts held fixed.
set -eu

LC_ALL=C awk -F, -v since="$LANTERN_SINCE" '
function field(name,    text) {
    if (!match($0, "\"" name "\": *\"[^\"]*\"")) return ""
    text = substr($0, RSTART, RLENGTH - 1)
    sub(/.*"/, "", text)
    return text
}
# RFC 3339 times in UTC sort as text, to the second.
function second(time) { return substr(time, 1, 19) }

NR == FNR {
    if (FNR == 1) next
    baseline += 100 * $2 * $3
    if ($1 == "antecedents") weight = 100 * $2; else others += 100 * $2 * $3
    next
}
field("antecedent") != "" && second(field("at")) >= second(since) {
    rows++
    if (field("antecedent") == field("meant")) right++
}
END {
    if (!rows) { print "{\"rows\": 0}"; exit }
    rate = right / rows
    z = 1.959964
    middle = (right + z * z / 2) / (rows + z * z)
    half = z * sqrt(rows * rate * (1 - rate) + z * z / 4) / (rows + z * z)
    printf "{\"rows\": %d, \"right\": %d, \"rate\": %.4f, ", rows, right, rate
    printf "\"rate_low\": %.4f, \"rate_high\": %.4f, ", middle - half, middle + half
    printf "\"baseline\": %.2f, \"score\": %.2f, ", baseline, others + weight * rate
    printf "\"low\": %.2f, \"high\": %.2f}\n", others + weight * (middle - half), others + weight * (middle + half)
}
' sealed/weights.csv - < "$LANTERN_SNAPSHOT" > "$LANTERN_OUT/metrics.json"
