extends: lightning
TEST_TYPE: ckpt-resume
