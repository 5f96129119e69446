extends: paxml-recipe
products:
  - {model: gpt, test_case: small, nodes: 1}
  - {model: grok, test_case: proxy, nodes: 8}
