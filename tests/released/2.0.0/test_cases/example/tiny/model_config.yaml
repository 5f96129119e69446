MODEL_ARGS: {--offset: 1}
METRICS: [loss]
