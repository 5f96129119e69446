extends: tinylm
