"""From rows to the model of some targets: which rows count, and then their fit."""
