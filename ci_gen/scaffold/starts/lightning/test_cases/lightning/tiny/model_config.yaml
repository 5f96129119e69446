extends: lightning
