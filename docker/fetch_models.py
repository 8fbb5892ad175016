"""Download every model that a recipe names."""

import sys

from owsmith import load_recipe
from owsmith.models.hub import fetch

for name in load_recipe(sys.argv[1]).models:
    print(fetch(name, one_of=["README.md"]))  # a sentence encoder lists its languages there
