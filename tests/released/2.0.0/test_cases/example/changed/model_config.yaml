MODEL_ARGS: {--offset: 2}
METRICS: [loss]
