extends: hf
TEST_TYPE: ckpt-resume
