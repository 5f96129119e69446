extends: megatron
TEST_TYPE: ckpt-resume
