"""The quick check must agree with jsonschema, or a bad file would pass unexplained."""

import json
import random

import pytest

from ci_gen.base import conforms as quick
from ci_gen.base.schema import SCHEMAS, load_schema, validator
from ci_gen.base.yamlfile import load_yaml
from tests.support import REPO

STRAY = [
    None,
    "",
    "0",
    "-1",
    "1.5",
    "2000",
    "true",
    "30:00",
    "1h",
    "slurm",
    "a b",
    [],
    ["x"],
    [{}],
    {},
    {"x": "1"},
]
FILES = {
    "config.json": ["ci-gen.yaml", "examples/*/ci-gen.yaml"],
    "recipe.json": ["recipes/*.yaml", "examples/*/recipes/*.yaml"],
    "model_config.json": ["templates/tinylm.yaml", "examples/*/test_cases/*/*/model_config.yaml"],
}


def spoiled(value, keys, dice):
    """A copy with one entry changed, added or removed."""
    if not isinstance(value, (dict, list)) or not value or dice.random() < 0.05:
        return dice.choice(STRAY)
    if isinstance(value, list):
        return [*value[1:], spoiled(value[0], keys, dice)]
    key = dice.choice(keys if dice.random() < 0.2 else list(value))
    rest = {other: item for other, item in value.items() if other != key}
    return rest if dice.random() < 0.1 else rest | {key: spoiled(value.get(key), keys, dice)}


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        for keyword, wanted in schema.items():
            is_map = keyword in ("properties", "patternProperties", "definitions")
            for child in wanted.values() if is_map else wanted if keyword == "allOf" else [wanted]:
                yield from subschemas(child)


@pytest.mark.parametrize("name", [path.name for path in SCHEMAS.glob("*.json")])
def test_the_quick_check_knows_every_keyword(name):
    assert {keyword for part in subschemas(load_schema(name)) for keyword in part} <= quick._KEYWORDS.keys()


@pytest.mark.parametrize("name", FILES)
def test_the_quick_check_agrees_with_jsonschema(name):
    schema, dice, verdicts = load_schema(name), random.Random(0), set()
    keys = sorted({key for part in subschemas(schema) for key in part.get("properties", ())})
    documents = [load_yaml(path) for glob in FILES[name] for path in sorted(REPO.glob(glob))]
    reference = validator(schema)
    for _ in range(500):
        document = spoiled(dice.choice(documents), keys, dice)
        verdicts.add(verdict := quick.conforms(document, schema))
        assert verdict == reference.is_valid(document), json.dumps(document)
    assert verdicts == {True, False}
