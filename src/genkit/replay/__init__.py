"""From a recipe back to its command. A recipe is data from a stranger."""
