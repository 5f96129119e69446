DETERMINISTIC: false
METRICS: [busbw]
METRIC_SOURCE: {format: aicb, path: comm_logs/*_log.csv}

ENV_VARS:
  # To AICB these are the number of nodes and the node's index.
  WORLD_SIZE: ${NNODES}
  RANK: ${NODE_RANK}

# AICB writes to ./results, so each run gets a working folder in which that is its own output folder.
BEFORE_SCRIPT: |
  cd "$(mktemp -d -p "$WORKSPACE_PATH")"
  ln -s "$AICB_PATH"/{aicb.py,scripts,workload} .
  ln -s "$OUTPUT_PATH" results
