import pytest


@pytest.fixture
def saved(tmp_path):
    """The file's name says nothing of its format."""

    def save(text, encoding="utf-8"):
        (tmp_path / "output").write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return tmp_path / "output"

    return save
