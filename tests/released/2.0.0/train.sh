for step in 1 2 3 4 5 6; do
  echo "{\"step\": $step, \"loss\": $((600 / step)).$2}"
done >"$OUTPUT_PATH/metrics.jsonl"
