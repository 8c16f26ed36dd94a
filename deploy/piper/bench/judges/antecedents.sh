# Stands in for two independent models: reads one pick as JSON, and says whether it is the thing that was meant.
# `strict` wants the very words, and `lenient` takes a pick that holds them.
read -r row
picked=${row#*'"picked":"'}
picked=${picked%%'"'*}
meant=${row#*'"meant":"'}
meant=${meant%%'"'*}
case $1:$picked in
*:"$meant") echo '{"label": "right", "reason": "it is what was meant"}' ;;
lenient:*"$meant"*) echo '{"label": "right", "reason": "it names what was meant"}' ;;
*) echo '{"label": "wrong", "reason": "it is something else"}' ;;
esac
