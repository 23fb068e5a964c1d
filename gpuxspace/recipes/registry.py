"""The recipes, by name."""

from gpuxspace.choices import RecipeName
from gpuxspace.recipes.default import fit_default
from gpuxspace.recipes.fitted import Recipe
from gpuxspace.recipes.paper import fit_paper

RECIPES: dict[RecipeName, Recipe] = {"default": fit_default, "paper": fit_paper}
