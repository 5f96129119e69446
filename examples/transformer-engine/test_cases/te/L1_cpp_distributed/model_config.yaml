TEST_TYPE: smoke
