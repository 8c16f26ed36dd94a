# Stands in for an independent model: reads one worker run as JSON, and labels it by its log alone.
read -r row
case $row in
*'"L1"'*'"timed_out"'*'Listening on'*) label=repeat ;;
*'"L4"'*'"timed_out"'*'[y/N]'*) label=repeat ;;
*) label=clean ;;
esac
printf '{"label": "%s"}\n' "$label"
