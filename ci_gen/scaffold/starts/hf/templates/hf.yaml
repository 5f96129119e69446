# For a script that reads Hugging Face's TrainingArguments from its command line, and calls
# trainer.train(resume_from_checkpoint=args.resume_from_checkpoint). Test cases extend this file.
TRAIN_STEPS: 20

MODEL_ARGS:
  --output_dir: $CHECKPOINT_SAVE_PATH
  --do_train: true
  --max_steps: $TRAIN_STEPS
  --logging_steps: 1
  --logging_nan_inf_filter: false # or a NaN is logged as if it were a number
  --save_strategy: steps # also in a regular test, since the log is taken from the last checkpoint
  --save_steps: ${RESUME_STEP:-$TRAIN_STEPS}
  --report_to: none

RESUME_ARGS:
  --resume_from_checkpoint: $RESUME_CHECKPOINT

# Checkpoints are deleted after the job. The last one holds the log, which is kept and judged.
AFTER_SCRIPT: |
  ((CI_GEN_TASK == 0)) || exit 0
  log=$(ls "$CHECKPOINT_SAVE_PATH"/checkpoint-*/trainer_state.json | sort -V | tail -n 1) || {
    echo 'ci-gen: there is no $CHECKPOINT_SAVE_PATH/checkpoint-*/trainer_state.json to take the log from;' \
      'keep --output_dir $CHECKPOINT_SAVE_PATH and --save_strategy steps'
    exit 1
  }
  final=$CHECKPOINT_SAVE_PATH/trainer_state.json # from trainer.save_state(); it has the run's summary too
  [[ ! -f $final ]] || log=$final
  cp "$log" "$OUTPUT_PATH"

METRICS: [loss, grad_norm, learning_rate]
