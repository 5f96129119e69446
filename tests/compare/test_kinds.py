"""Names that public trainers log. The kinds are model-labelled; None is the strict two-sided rule."""

import pytest

from ci_gen.compare.kinds import MetricKind, is_doubtful, kind_of
from ci_gen.compare.verdict import Finding
from tests.makers import flat, judged

T, R, M, L = MetricKind.TIME, MetricKind.THROUGHPUT, MetricKind.MEMORY, MetricKind.LOSS

LOGGED = {
    "Megatron-LM": {
        L: "lm loss,mtp_1 loss,indexer loss,lm loss validation ppl,total loss",
        T: "iteration-time,iteration-time vs samples,iteration_timing_avg,forward-backward-time,batch-generator-time,latency,"
        "optimizer-count-zeros-time,all-grads-sync-time,avg_latency_ms,p99_latency_ms,tpot_ms_per_tok,"
        "elapsed time per iteration (ms),optimizer-clip-main-grad-time",
        R: "throughput,throughput_tok_per_sec,throughput per GPU (TFLOP/s/GPU)",
        M: "mem-allocated-bytes,mem-max-allocated-bytes,mem-reserved-bytes,mem-allocated-count",
        MetricKind.COUNT: "num-zeros",
        MetricKind.OUTPUT: "generated_tokens,generated_text,routing_indices",
        MetricKind.LOGPROBS: "logprobs,prompt_logprobs",
        None: "loss-scale,grad-norm,params-norm,learning-rate,batch-size,world-size,max_attention_logit,"
        "mean_reward,power/gpu,iter-energy/gpu,skipped-train-samples,num_output_tokens,"
        "lifetime_prefill_token_count",
    },
    "Hugging Face": {
        L: "loss,train/loss,eval_loss,train_loss",
        T: "train_runtime,eval/runtime",
        R: "train_samples_per_second,eval_steps_per_second,train/train_tokens_per_second",
        M: "before_init_mem_gpu,train_mem_gpu_peaked_delta,train_mem_cpu_alloc_delta",
        None: "total_flos,epoch,grad_norm,learning_rate,num_input_tokens_seen",
    },
    "Lightning": {R: "train/batches_per_sec,device/samples_per_sec,device/flops_per_sec,device/mfu"},
    "torchtitan": {
        L: "loss_metrics/global_avg_loss,loss_metrics/global_max_loss,validation_metrics/loss",
        T: "time_metrics/end_to_end(s),time_metrics/data_loading(s)",
        R: "throughput(tps),tflops,mfu(%),tps,validation_metrics/throughput(tps)",
        M: "memory,memory/max_active(GiB),memory/max_active(%),memory/max_reserved(GiB)",
        None: "memory/num_alloc_retries,memory/num_ooms,time_metrics/data_loading(%)",
    },
    "NeMo-RL": {
        L: "train/preference_loss,train/critic/loss,validation/kl_loss",
        T: "timing/train/total_step_time,timing/train/policy_training,timing/train/generation",
        R: "performance/tokens_per_sec_per_gpu,timing/train/valid_tokens_per_sec_per_gpu",
        M: "ray/node.0.gpu.0.mem_gb",
        None: "train/token_mult_prob_error,train/reward,train/gen_kl_error,validation/accuracy,"
        "train/probs_ratio_clamped_min,train/num_valid_samples,train/mean_gen_tokens_per_sample,"
        "train/avg_trajectory_age,train/global_valid_toks",
    },
    "MaxText and PAXML": {
        L: "learning/loss,perplexity",
        T: "perf/step_time_seconds,seconds,step-time",
        R: "TFLOP/s/device,Tokens/s/device,steps/sec,perf/per_device_tflops_per_sec,"
        "perf/per_device_tokens_per_sec",
        None: "total_weights",
    },
    "nccl-tests and nanoGPT": {T: "time,in-place time", R: "algbw,avg busbw,mfu", None: "wrong"},
}
ALIKE = {
    "other ways to say it": {
        L: "val_ppl,trainLoss,time_loss",
        T: "s/it,sec_per_batch,ms/step,time_per_step,time_forward,data_time,stepTime,step_time/s,"
        "train_step_timing in s,time_to_first_token,latency_p99,step_ms,batch_time_avg,timing_s/gen,"
        "time_per_1k_tokens_sec,seconds_per_iteration,kernel_time,timing_s/reward,diffusion_step_time",
        R: "samples_per_sec_per_gpu,TFLOP/s per GPU,tokens/sec/gpu,tok/s,it/s,img_s,time/fps,wps,"
        "memory_bandwidth,GB/s,model_flops_utilization,real_time_tokens_per_sec,tokens_per_gpu_per_second,"
        "tokens_per_second_per_gpu,tflops_per_gpu,train_tps,TFLOPs,throughput_per_device,graphs_per_sec",
        M: "peak_memory_gb,gpu_mem,max_memory_allocated,vram_used_MiB,perf/max_memory_reserved_gb",
    },
    "names that only look so": {
        None: "val/ms_ssim,ms_marco/mrr,real_time_acc,MS-SSIM,mIoU_ms,f1_ms,accuracy_over_time,timestep,"
        "time_step,time/total_timesteps,time/iterations,time/epoch,time/batch,survival_time,episode_duration,"
        "audio_seconds,time_remaining,time_saved,free_memory,memory_available_gb,memory_bank_size,"
        "mem_hit_rate,errors_per_sec,reward_per_second,throughput/total_tokens,total_tflops,model/GFLOPs,"
        "throughput_drop,latency_improvement,kernel_bandwidth,real_time_factor,timing/num_calls,items,"
        "tokens_per_ms,samples_per_unit_time,time_to_failure,duration_accuracy,accuracy,steps_s_ratio,"
        "tokens_per_sec_per_gpu_std,accuracy_test_time,feet_air_time,joules_per_second,overlap_time,"
        "oom_per_sec,1/time,latent_ms,tok/ms,samples/ms,tokens/msec,GB/ms,perf/tokens / ms"
    },
}


@pytest.mark.parametrize("source", LOGGED | ALIKE)
def test_a_name_gets_a_kind_only_if_it_says_so_as_a_whole(source):
    kinds = {name: kind for kind, names in (LOGGED | ALIKE)[source].items() for name in names.split(",")}
    assert {name: kind_of(name) for name in kinds if kind_of(name) is not kinds[name]} == {}


def test_the_table_has_a_hundred_real_names():
    assert (
        len({name for one in LOGGED.values() for names in one.values() for name in names.split(",")}) >= 100
    )


@pytest.mark.parametrize("value", [0.01, 2])
def test_a_doubtful_name_is_judged_on_both_sides_and_told_why(value):
    verdict = judged(flat(0.95), flat(value), "val/ms_ssim", approximate=True)
    assert (verdict.finding, verdict.kind) == (Finding.MISMATCH, "other")
    assert "set its 'kind'" in verdict.notes[-1]
    assert not is_doubtful("accuracy")


def test_half_the_rate_fails_and_twice_passes():
    verdicts = [judged(flat(4000), flat(rate), "tokens_per_sec_per_gpu") for rate in (2000, 8000)]
    assert [verdict.passed for verdict in verdicts] == [False, True]
    assert verdicts[1].kind_and_rule == "throughput: at most 5% below"
