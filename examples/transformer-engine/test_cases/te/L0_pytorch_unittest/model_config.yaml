extends: te
