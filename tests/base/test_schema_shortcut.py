"""The shortcut may accept only what jsonschema accepts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gen.base.schema import SCHEMAS, _validator_class, load_schema
from ci_gen.base.schema_shortcut import surely_fits
from ci_gen.base.yamlfile import load_yaml
from ci_gen.clusters.registry import cluster_schema
from tests.support import REPO

TEXTS = ["", "a", "0", "1", "-1", "0.5", "256", "True", "30m", "1x", "a b", "scope", "local", "--key value"]
SAMPLES = [
    None,
    1,
    *TEXTS,
    [],
    [None],
    ["a"],
    ["a", "1"],
    [["a"]],
    [{}],
    {},
    {"remove": "true"},
    {"compute": "1"},
    *({text: "a"} for text in TEXTS),
    {"a": {"b": []}},
    {"MODEL_ARGS_2": "a"},
]


def parts_of(node):
    """Yield the schema and each schema within it."""
    if not isinstance(node, dict):
        return
    yield node
    for keyword in ("properties", "patternProperties", "definitions"):
        for part in node.get(keyword, {}).values():
            yield from parts_of(part)
    for keyword in ("items", "additionalProperties", "propertyNames", "then", "else"):
        yield from parts_of(node.get(keyword))


@pytest.mark.parametrize("name", sorted(path.name for path in SCHEMAS.glob("*.json")))
def test_it_accepts_nothing_invalid_for_any_part_of_a_shipped_schema(name):
    distinct_parts = {repr(part): part for part in parts_of(load_schema(name))}
    for schema in distinct_parts.values():
        validator = _validator_class()(schema)
        values = list(SAMPLES)
        for key in schema.get("properties", ()):
            values += [{key: sample} for sample in SAMPLES]
        for value in values:
            assert not surely_fits(value, schema) or validator.is_valid(value), (value, schema)


@pytest.mark.parametrize(
    ("cluster", "is_valid"),
    [
        ({"type": "local"}, True),
        ({"type": "slurm", "partition": "batch"}, True),
        ({"type": "local", "partition": "batch"}, False),
        ({"type": "slurm", "partition": {"a": "b"}}, False),
        ({"partition": "batch"}, False),
    ],
)
def test_a_cluster_is_checked_by_its_own_type(cluster, is_valid):
    assert surely_fits(cluster, cluster_schema({"a": cluster})) is is_valid


def schemas_around(inner):
    keywords = {
        "type": st.sampled_from(["string", "integer", "boolean", ["number", "null"], ["array", "object"]]),
        "enum": st.just(["a", "1", True]),
        "const": st.just("a"),
        "minLength": st.just(1),
        "pattern": st.just("^a"),
        "format": st.just("time-span"),
        "minimum": st.just(1),
        "exclusiveMaximum": st.just(1),
        "minItems": st.just(1),
        "maxItems": st.just(1),
        "minProperties": st.just(1),
        "required": st.just(["a"]),
        "properties": st.fixed_dictionaries({"a": inner}),
        "allOf": st.lists(inner, min_size=1, max_size=2),
        "patternProperties": st.fixed_dictionaries({"^a": inner}),
        **dict.fromkeys(
            ["items", "additionalProperties", "propertyNames", "if", "then", "else", "not"], inner
        ),
    }
    names = st.lists(st.sampled_from(sorted(keywords)), max_size=4)
    return names.flatmap(lambda chosen: st.fixed_dictionaries({name: keywords[name] for name in chosen}))


@settings(max_examples=200, deadline=None)
@given(schemas_around(st.booleans() | schemas_around(st.booleans())))
def test_it_accepts_nothing_invalid_for_a_plug_ins_schema(schema):
    validator = _validator_class()(schema)
    for value in SAMPLES:
        assert not surely_fits(value, schema) or validator.is_valid(value), value


@pytest.mark.parametrize(
    ("schema", "pattern"), [("recipe.json", "recipes/*.yaml"), ("model_config.json", "test_cases/*/*/*.yaml")]
)
def test_it_spares_usual_files_the_library(schema, pattern):
    files = list(REPO.glob(f"examples/*/{pattern}"))
    accepted = [path for path in files if surely_fits(load_yaml(path), load_schema(schema))]
    assert len(accepted) > 0.8 * len(files)
