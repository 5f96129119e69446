import pytest

from ci_gen.base import limits
from ci_gen.base.errors import InputError
from ci_gen.base.yamlfile import load_yaml, parse_yaml, position_of


def refusal(source):
    with pytest.raises(InputError) as caught:
        parse_yaml(source, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "text", ["3.10", "on", "no", "1e-4", "1.0e-5", ".01", "010", "30:00", ":4096:8", "True"]
)
def test_a_scalar_keeps_its_spelling(text):
    assert parse_yaml(f"key: {text}", "f") == {"key": text}


def test_only_an_unquoted_null_is_nothing():
    assert parse_yaml("a:\nb: ~\nc: null\nd: 'null'\ne: ''", "f") == dict(
        a=None, b=None, c=None, d="null", e=""
    )


def test_values_and_keys_know_their_lines():
    document = parse_yaml("# comment\na:\n  - x\n  - y\n", "f.yaml")
    assert str(position_of(next(iter(document)))) == "f.yaml:2"
    assert str(position_of(document["a"][1])) == "f.yaml:4"


def test_merge_keys_yield_to_own_keys_and_to_earlier_maps():
    document = parse_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}", "f")
    assert document["c"] == {"x": "3", "y": "1", "z": "2"}


def test_repeated_keys_can_be_collected_and_the_last_one_counts():
    repeated = []
    assert parse_yaml("a: 1\na: 2", "f", repeated) == {"a": "2"}
    assert [(key.first_value, key.value) for key in repeated] == [("1", "2")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: 'a' is given twice (first on line 1)"),
        ("a:\n\tb: 1", "f.yaml:2: a tab is used for indentation"),
        ("a: [1, 2\nb: 3", "invalid YAML"),
        ("a: 1\n---\nb: 2", "f.yaml:3: a second YAML document"),
        ("a:\xa01\nb: 2", "f.yaml:1: a no-break space"),
        ("- a", "f.yaml:1: expected a map"),
        ("a: *b", "f.yaml:1: '*b' refers to no anchor"),
        ("a: &a [*a]", "refers to no anchor"),
        ("a: {{b}}", "f.yaml:1: a key must be text"),
        ("a: {<<: 1}", "'<<' merges maps only"),
        ("a: !include b", "the YAML tag !include is not supported"),
        ("a: 1\nb: \x01", "f.yaml:2: a control character"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(source, message):
    assert message in refusal(source)


def test_nesting_has_a_limit_that_aliases_cannot_get_round():
    assert "nested deeper than the limit" in refusal("a: " + "[" * 100 + "]" * 100)
    assert "nest" in refusal("a: " + "[" * 100_000)
    chain = "\n".join(f"k{n}: &k{n} [{f'*k{n - 1}' if n else 'x'}]" for n in range(100))
    assert "nested deeper than the limit" in refusal(chain)


def test_aliases_are_counted_not_expanded():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 10)}]" for n in range(12)]
    assert "with aliases expanded" in refusal("\n".join(levels))


def test_a_file_has_a_size_limit(root):
    (root / "big.yaml").write_text("#" * (limits.YAML_BYTES + 1))
    with pytest.raises(InputError, match=r"big\.yaml: the file is larger than the limit of 4 MiB"):
        load_yaml(root / "big.yaml")


def test_another_encoding_is_named_with_its_line(root):
    (root / "a.yaml").write_bytes("a: 1\nb: café".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.yaml:2: byte 0xe9 is not valid UTF-8"):
        load_yaml(root / "a.yaml")
